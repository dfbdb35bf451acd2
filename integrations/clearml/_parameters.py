"""A task's hyperparameters and configuration objects on the server."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from runcast.backend import REDACTED, Context
from runcast.events import Arguments
from runcast.integrations._common import as_text
from runcast.integrations.clearml._api import Api
from runcast.integrations.clearml._edits import (
    CONFIGS,
    NOT_APPLIED,
    Entries,
    Entry,
    description_of,
    is_same,
)
from runcast.integrations.clearml._target import SECTION, Item, items_of, parameters_of
from runcast.integrations.clearml._task import RemoteTask

TAG = "edits not applied"

_LONGEST_QUOTE = 60
SECTION_OF_ARGUMENTS = "Args"


def key_of(item: Item) -> str:
    return f"{item.get('section', CONFIGS)}/{item['name']}"


class Parameters:
    """Writes them to a task that runcast made. Only the backend's thread uses it."""

    def __init__(self, task: RemoteTask) -> None:
        self._task = task
        self._inherited: set[str] = set()
        """Edits of the agent's task, in a further run of its job. The command line lacks them, so
        they get no description, and a clone applies them again."""

    def record(self, items: list[Item]) -> None:
        self._write([{**item, "description": self._description_of(item)} for item in items])

    def record_arguments(self, arguments: Arguments) -> None:
        self._inherited.update(arguments.applied)
        self.record(items_of(arguments))

    def settle(self, *, is_last: bool) -> None:
        """Training has begun, or has ended."""

    def _description_of(self, item: Item) -> str:
        return "" if key_of(item) in self._inherited else description_of(item["value"])

    def _write(self, items: list[Item]) -> None:
        if hyperparams := [item for item in items if "section" in item]:
            self._task.change("tasks.edit_hyper_params", hyperparams=hyperparams, force=True)
        if configs := [item for item in items if "section" not in item]:
            self._task.change("tasks.edit_configuration", configuration=configs, force=True)


class EditedParameters(Parameters):
    """Those of an agent's task, which must end up showing only what the script has used.

    An edit is left as it is until training begins, since the script may log a default and only then
    take the edit. One that it has not used by then moves to the section "Not applied".
    """

    def __init__(self, task: RemoteTask, api: Api, context: Context) -> None:
        super().__init__(task)
        self._api, self._context = api, context
        self._edited = set(Entries(api, task.id).edits)
        self._is_settled = False
        if context.state.get("parameters", {}).get("job") != context.job:
            context.state["parameters"] = {"job": context.job, "applied": [], "used": {}}
        self._applied: list[str] = context.state["parameters"]["applied"]
        self._used: dict[str, Item | None] = context.state["parameters"]["used"]
        """Each argument that was recorded, and for an edited one what the script has parsed."""

    def record(self, items: list[Item]) -> None:
        self._is_settled = False
        super().record([item for item in items if key_of(item) not in self._edited])

    def record_arguments(self, arguments: Arguments) -> None:
        self._applied += [key for key in arguments.applied if key not in self._applied]
        for item in items_of(arguments):
            self._used[key_of(item)] = item if key_of(item) in self._edited else None
        self.record(items_of(arguments))

    def settle(self, *, is_last: bool) -> None:
        if self._is_settled and not is_last:
            return
        entries = Entries(self._api, self._task.id)
        used = {**self._used, **{key_of(i): i for i in parameters_of(self._context.hparams)}}
        # What the script has added through the SDK since it began is no edit.
        meant = used.keys() | (self._edited - entries.foreign)
        edits = {key: entry for key, entry in entries.edits.items() if key in meant}
        unused = {k: e for k, e in edits.items() if not self._took_effect(k, e, used.get(k))}
        revived = [key for key in entries.not_applied if key not in unused]
        replaced = {key: item for key in unused if (item := used.get(key))}
        aside = [_item(_set_aside(key), entry) for key, entry in unused.items()]
        self._write([*aside, *(_item(key, edits[key]) for key in revived)])
        super().record(list(replaced.values()))
        # `connect` may yet ask for a value that the original recorded, so those go last.
        stale = entries.shown.keys() - entries.edits.keys() - used.keys() - {*self._applied}
        gone = (unused.keys() - replaced.keys()) & entries.shown.keys()
        self._delete([*gone, *map(_set_aside, revived), *(stale if is_last else ())])
        self._task.set_tag(TAG, is_on=bool(unused))
        for key, entry in unused.items():
            self._context.notice(_complaint(key, entry, replaced.get(key)), topic=key)
        self._is_settled = True

    def _took_effect(self, key: str, edit: Entry, used: Item | None) -> bool:
        if used and is_same(edit.text, used["value"]):
            return True
        # It may have gone to an argument that only looked like this hyperparameter.
        is_as_before = (
            used and key.startswith(f"{SECTION}/") and used["value"] == edit.recorded != REDACTED
        )
        return key in self._applied and not is_as_before

    def _delete(self, keys: list[str]) -> None:
        items = [_item(key, Entry("")) for key in keys]
        names = [{"section": i["section"], "name": i["name"]} for i in items if "section" in i]
        if names:
            self._task.change("tasks.delete_hyper_params", hyperparams=names, force=True)
        if configs := [item["name"] for item in items if "section" not in item]:
            self._task.change("tasks.delete_configuration", configuration=configs, force=True)


def _set_aside(key: str) -> str:
    is_config = key.startswith(f"{CONFIGS}/")
    return f"{CONFIGS}/{NOT_APPLIED}/{key}" if is_config else f"{NOT_APPLIED}/{key}"


def _item(key: str, entry: Entry) -> Item:
    section, _, name = key.partition("/")
    item = {"name": name, "value": entry.text, "description": entry.description}
    return item if section == CONFIGS else {"section": section, **item}


def _complaint(key: str, edit: Entry, used: Mapping[str, Any] | None) -> str:
    section = key.partition("/")[0]
    if section == CONFIGS:
        what, outcome = f"of {key}", "The script has read its own"
    else:
        what, outcome = f"{key}={edit.text[:_LONGEST_QUOTE]}", "The script has taken no such value"
        if used:
            outcome = f"The script uses {used['value'][:_LONGEST_QUOTE]!r}"
    advice = {
        SECTION: "Edit the argument that sets it, or have the script take it from run.connect()",
        "Hydra": "Hydra needs a + before a name that its config lacks, and a value that it takes",
        CONFIGS: "Remove any [redacted] from it. OmegaConf needs Hydra/_allow_omegaconf_edit_ too",
    }.get(section, "Check the name, and that the script imports runcast before it parses")
    return (
        f"the edit {what} is not applied. {outcome}, and the task shows the edit under "
        f'"{NOT_APPLIED}". {advice}.'
    )


def arguments_in(task: Mapping[str, Any]) -> dict[str, Any]:
    """Of a task as the server gives it."""
    entries = task.get("hyperparams", {}).get(SECTION_OF_ARGUMENTS, {}).values()
    return {entry["name"]: entry.get("value") for entry in entries}


def without_arguments(hparams: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The hyperparameters, less those that the task shows with the same name and value."""

    def is_shown(name: str, value: object) -> bool:
        spellings = ("", "None") if value is None else (str(value), as_text(value))
        return name in arguments and (value == REDACTED or str(arguments[name]) in spellings)

    return {name: value for name, value in hparams.items() if not is_shown(name, value)}
