"""Tells the values that a person or an optimizer has edited from those that runcast recorded.

A clone keeps each entry's description, and so does an edit. So the description says what was
recorded, and an entry whose value no longer matches it has been edited.
"""

from __future__ import annotations

import ast
import contextlib
import hashlib
import json
import shlex
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from runcast.integrations.clearml._api import Api
from runcast.integrations.clearml._target import SECTION
from runcast.integrations.clearml._task import is_marked, read_task

CONFIGS = "Configuration"
"""In a key, it stands for the task's configuration objects."""
NOT_APPLIED = "Not applied"
"""The section that keeps an edit which the script did not use, under the edit's key."""

_SECTIONS = {name.lower() for name in (SECTION, "Args", "Hydra", CONFIGS)}
_RECORDED = "Recorded by runcast as: "
_LONGEST_QUOTE = 100
_TRIES = 3


class Entry(NamedTuple):
    """One hyperparameter or configuration object."""

    text: str
    description: str = ""

    @property
    def recorded(self) -> str | None:
        is_ours = self.description.startswith(_RECORDED)
        return self.description.removeprefix(_RECORDED) if is_ours else None

    @property
    def is_edited(self) -> bool:
        return self.description != description_of(self.text)


def description_of(text: str) -> str:
    if len(text) > _LONGEST_QUOTE:
        # The page may change the line endings, and the space at the end.
        lines = "\n".join(text.strip().splitlines())
        text = f"sha256 {hashlib.sha256(lines.encode(errors='replace')).hexdigest()[:16]}"
    return _RECORDED + text


def is_same(text: str, other: str) -> bool:
    """As values: 1e-3 and 0.001, or true and True."""
    return text == other or _value_of(text) == _value_of(other)


class Entries:
    """A snapshot of one task's entries, by `<section>/<name>`."""

    def __init__(self, api: Api, id: str) -> None:
        fields = ("hyperparams", "parent", "script.entry_point", "configuration")
        if (task := read_task(api, id, *fields)) is None:
            raise LookupError(f"CLEARML_TASK_ID names {id}, which the server lacks. Unset it.")
        every = dict(entries_in(task))
        self.entry_point = _entry_point_of(task)
        aside = f"{CONFIGS}/{NOT_APPLIED}/"
        self.shown = {k: e for k, e in every.items() if _is_editable(k) and not k.startswith(aside)}
        self.not_applied = {
            key.removeprefix(prefix): entry
            for key, entry in every.items()
            for prefix in (f"{NOT_APPLIED}/", aside)
            if key.startswith(prefix)
        }
        original = read_task(api, task["parent"], *fields) if task.get("parent") else None
        self._has_new_command = _entry_point_of(original or task) != self.entry_point
        earlier = dict(entries_in(original or task))
        described = (*self.shown.values(), *earlier.values())
        self.is_ours = any(entry.recorded is not None for entry in described)
        if original and is_marked(original) and not self.is_ours:
            self.is_ours = True  # Earlier releases gave no descriptions.
            for key in (k for k in earlier.keys() & self.shown.keys() if k.startswith(SECTION)):
                self.shown[key] = Entry(self.shown[key].text, description_of(earlier[key].text))
        # `set_configuration_object` clears our description, but the original still has it.
        self.foreign = {
            key
            for key, entry in self.shown.items()
            if entry.recorded is None and key in earlier
            if key.partition("/")[0] not in ("Args", "Hydra")
            if not key.startswith(f"{CONFIGS}/") or earlier[key].recorded is None
        }
        """Those that the script may take by itself, with the SDK's `connect` and the like."""
        self.is_ours |= self.entry_point.startswith("-m runcast ")

    @property
    def edits(self) -> dict[str, Entry]:
        """An edit that an earlier job could not apply is tried again."""
        return {**self.not_applied, **{k: e for k, e in self.shown.items() if e.is_edited}}

    def overrides(self) -> dict[str, str]:
        """For `connect`. A value that is not edited may stem from an argument that is."""
        edits = self.edits
        is_plain = not self._has_new_command and all(k.startswith(f"{SECTION}/") for k in edits)
        entries = {**self.shown, **edits} if is_plain else edits
        return {
            key.removeprefix(f"{SECTION}/"): entry.text
            for key, entry in entries.items()
            if key.startswith(f"{SECTION}/")
        }


def entries_in(task: Mapping[str, Any]) -> Iterator[tuple[str, Entry]]:
    """Of a task as the server gives it."""
    sections = {**task.get("hyperparams", {}), CONFIGS: task.get("configuration", {})}
    for section, items in sections.items():
        for item in items.values():
            entry = Entry(item.get("value") or "", item.get("description") or "")
            yield f"{section}/{item['name']}", entry


def print_for_job(task: str) -> None:
    """The core runs this in a process of its own, as an agent's job starts."""
    for tries_left in reversed(range(_TRIES)):
        try:
            entries = Entries(Api(), task)
            break
        except OSError:
            if not tries_left:
                raise
            time.sleep(1)
    edits = entries.edits
    texts = {key: entry.text for key, entry in {**entries.shown, **edits}.items()}
    answer = {
        "is_ours": entries.is_ours,
        "command": _script_and_arguments(entries.entry_point),
        "values": {key: entry.text for key, entry in edits.items()},
        "before": {key: e.recorded for key, e in edits.items() if e.recorded is not None},
        "files": {
            key.removeprefix(f"{CONFIGS}/"): text
            for key, text in texts.items()
            if key.startswith(f"{CONFIGS}/")
        },
    }
    print(f"\n{json.dumps(answer)}")


def _is_editable(key: str) -> bool:
    """In any letter case, so that `args/lr` is named as an edit that nothing takes."""
    return key.partition("/")[0].lower() in _SECTIONS


def _entry_point_of(task: Mapping[str, Any]) -> str:
    return task.get("script", {}).get("entry_point") or ""


def _script_and_arguments(entry_point: str) -> list[str]:
    words = shlex.split(entry_point)
    if words[:2] == ["-m", "runcast"] and "--" in words:
        words = words[words.index("--") + 1 :]
    if words[:1] == ["-m"]:
        del words[0]
    if words[:1] and words[0].startswith("paddle.distributed."):
        words = words[next((i for i, word in enumerate(words) if word.endswith(".py")), 0) :]
    return words or [""]


def _value_of(text: str) -> object:
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(text)
            return list(value) if isinstance(value, tuple) else value
    return text or None
