"""Blanks credentials in a configuration file, and leaves the rest of its text as it is."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from runcast._values.redaction import redact_text
from runcast._values.secrets import REDACTED, Suspicion, inherited, looks_secret, suspicion_of

_KEY = re.compile(r"""(?<![\w.-])([\w.-]{1,100})["']? ?:""")


def redact_config(text: str) -> str:
    """In YAML and JSON a value may lie lines below its name, which no pattern sees."""
    import yaml

    # The parser is slow, and most files have no such name.
    if any(suspicion_of(name) for name in set(_KEY.findall(text))):
        with contextlib.suppress(yaml.YAMLError, RecursionError):
            roots = yaml.compose_all(text, yaml.BaseLoader)
            spans = {
                span for root in roots for span in _secrets_in(root, Suspicion.NONE, "", set())
            }
            for start, end in sorted(spans, reverse=True):
                last = start + len(text[start:end].rstrip())
                text = f'{text[:start]}"{REDACTED}"{text[last:]}'
    return redact_text(text)


def _secrets_in(
    node: Any, suspicion: Suspicion, section: str, seen: set[tuple[int, Suspicion]]
) -> Iterator[tuple[int, int]]:
    if (id(node), suspicion) in seen:  # Through an alias.
        return
    seen.add((id(node), suspicion))
    if node.id == "scalar":
        if looks_secret(node.value, suspicion):
            yield node.start_mark.index, node.end_mark.index
    elif node.id == "sequence":
        for item in node.value:
            yield from _secrets_in(item, suspicion, section, seen)
    else:
        for key, item in node.value:
            name = key.value if key.id == "scalar" else ""
            inner = max(inherited(suspicion, name), suspicion_of(name, section))
            yield from _secrets_in(item, inner, name, seen)
