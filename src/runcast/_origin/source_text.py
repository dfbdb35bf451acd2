"""A script or a git patch as the text that a run records: exact, but for its credentials."""

from __future__ import annotations

import io
import re
import tokenize
from collections.abc import Callable
from pathlib import Path

from runcast._errors import warn
from runcast._values.redaction import redact_text

MAX_BYTES = 500_000

_TOO_LONG = f"# The changes are over {MAX_BYTES} bytes, so they are not recorded.\n"
# The user's settings must not give a patch that `git apply` refuses.
_DIFF = (
    *("-c", "core.quotePath=true"),
    *("diff", "--no-ext-diff", "--no-textconv", "--no-color"),
    *("--src-prefix=a/", "--dst-prefix=b/", "HEAD"),
)
_FILE_START = re.compile(r"^(?=diff --git )", re.MULTILINE)
_SETTINGS_FILE = re.compile(
    r'(?:\.(?:ya?ml|json|toml|ini|cfg|conf|env[\w.]*|sh|bash|sbatch|slurm|txt|md)|Dockerfile)"?$'
)
_UNDECODED = re.compile("[\udc80-\udcff]")
_CODING = re.compile(r"(coding[:=][ \t]*)[-\w.]+")


def text_of_script(script: Path) -> str:
    if len(content := script.read_bytes()) > MAX_BYTES:
        return _TOO_LONG
    encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
    text = content.decode(encoding)
    if not encoding.startswith("utf-8"):
        warn(f"{script.name} is in {encoding}. It is recorded in UTF-8, which trackers need.")
        text = _CODING.sub(r"\1utf-8", text, count=1)
    return redact_text(text, is_code=True)


def uncommitted_changes(git: Callable[..., str]) -> str:
    """`git` runs a command, and gives the bytes that are not UTF-8 as surrogates."""
    if len(patch := git(*_DIFF)) > MAX_BYTES:
        return _TOO_LONG
    files = _by_file(patch)
    parts = [_redacted(part) for part in files if not _UNDECODED.search(part)]
    if legacy := [_header_of(part) for part in files if _UNDECODED.search(part)]:
        parts += _as_binary(git, legacy)
    return patch if len(patch := "".join(parts)) <= MAX_BYTES else _TOO_LONG


def _as_binary(git: Callable[..., str], headers: list[str]) -> list[str]:
    """A tracker takes only text, and git's binary patch spells any bytes in ASCII.

    It holds the whole file, where nothing can be blanked. So a file with a credential is left out.
    """
    whole = {_header_of(part): part for part in _by_file(git(*_DIFF, f"-U{MAX_BYTES}"))}
    binary = git("-c", "diff.default.binary=true", *_DIFF, "--binary")
    parts = {
        header: part
        for part in _by_file(binary)
        if (header := _header_of(part)) in headers
        and not _UNDECODED.search(part)
        and header in whole
        and _redacted(whole[header]) == whole[header]
    }
    for header in (header for header in headers if header not in parts):
        name = header.split()[-1].replace("b/", "", 1)
        warn(
            f"The uncommitted changes to {name} are not recorded: it is not in UTF-8, and cannot "
            "be recorded whole without credentials. Save it as UTF-8."
        )
    return list(parts.values())


def _by_file(patch: str) -> list[str]:
    return list(filter(None, _FILE_START.split(patch)))


def _header_of(part: str) -> str:
    return part.partition("\n")[0]


def _redacted(part: str) -> str:
    return redact_text(part, is_code=not _SETTINGS_FILE.search(_header_of(part)))
