"""Finds backends by name, and checks their options before any training starts."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

from runcast._delivery.mirroring import Mirror
from runcast._hooks.imports import is_installed
from runcast._values.checks import suggest
from runcast._values.hparams import to_hparams
from runcast._values.secrets import REDACTED
from runcast.backend import Backend, Trial

Backends = str | Backend | Sequence[str | Backend] | Mapping[str, Mapping[str, Any] | None] | None

_GROUP = "runcast.backends"
_FALLBACKS = ("visualdl", "tensorboard")


@dataclass(frozen=True)
class BackendSpec:
    """Makes a fresh backend each time that a run opens, unless the user gave an object."""

    name: str
    options: Mapping[str, Any]
    given: Backend | None = None
    needs_own_process: bool = False

    def build(self) -> Backend:
        return self.given or backend_class(self.name)(**self.options)

    @property
    def has_servers(self) -> bool:
        """Whether it can store a run elsewhere than in the run's folder."""
        return type(self.build()).destination is not Backend.destination

    def for_job(self) -> BackendSpec:
        """With the options that the job's environment gives. The user's own win."""
        if self.given:
            return self
        chosen = {name: value for name, value in self.options.items() if value is not None}
        return replace(self, options={**self.options, **self.build().job_options(), **chosen})

    def public_options(self) -> dict[str, Any]:
        """The options that may be written to disk."""
        plain = to_hparams(self.options, on_cut=lambda message: None)
        return {name: value for name, value in plain.items() if REDACTED not in str(value)}


def resolve(backends: Backends) -> tuple[BackendSpec, ...]:
    if backends is None:
        backends = default_backends()
    if isinstance(backends, str):
        backends = backends.replace(",", " ").split()
    elif isinstance(backends, Backend):
        backends = [backends]
    if isinstance(backends, Mapping):
        specs = [_spec(name, options or {}) for name, options in backends.items()]
    else:
        specs = [_spec(backend, {}) for backend in backends]
    names = [spec.name for spec in specs]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ValueError(f"{', '.join(sorted(repeated))} is given twice. Name each backend once.")
    return tuple(specs)


def join_trials(specs: Iterable[BackendSpec]) -> tuple[tuple[BackendSpec, ...], Trial]:
    """The backends as their agents want them, and the id and group that those give the run."""
    joined, labels = [], Trial()
    for spec in specs:
        if spec.given is None and (trial := spec.build().claim_trial()):
            spec = BackendSpec(
                spec.name, {**spec.options, **trial.options}, None, trial.needs_own_process
            )
            labels = Trial(
                labels.id or trial.id,
                labels.group or trial.group,
                suffix=labels.suffix or trial.suffix,
            )
        joined.append(spec)
    return tuple(joined), labels


def recorded(backends: Mapping[str, Mapping[str, Any]]) -> tuple[BackendSpec, ...]:
    """The backends that a journal names, as far as they are installed here."""
    specs = []
    for name, options in backends.items():
        with contextlib.suppress(ValueError, ModuleNotFoundError):
            specs.append(recorded_spec(name, options))
    return tuple(specs)


def recorded_spec(name: str, options: Mapping[str, Any]) -> BackendSpec:
    """A backend with its recorded options, less those that only made sense in that process."""
    of_process = backend_class(name).process_options
    return _spec(name, {key: value for key, value in options.items() if key not in of_process})


def is_backend(name: str) -> bool:
    return name in _built_in() or name in _installed()


def backend_class(name: str) -> type[Backend]:
    if name == Mirror.name:
        return Mirror
    entry = _built_in().get(name) or _installed().get(name)
    if entry is None:
        raise ValueError(f"There is no backend {name!r}. {suggest(name, _installed())}")
    found: type[Backend] = entry.load()
    return found


def _spec(backend: object, options: Mapping[str, Any]) -> BackendSpec:
    if isinstance(backend, Backend):
        _check_installed(type(backend))
        return BackendSpec(backend.name, {}, backend)
    if not isinstance(backend, str) or not isinstance(options, Mapping):
        raise TypeError(
            "Give each backend as a name or a Backend object, or all as a mapping from names to "
            'options, such as {"wandb": {"offline": True}}.'
        )
    spec = BackendSpec(backend.strip().lower(), dict(options))
    kind = backend_class(spec.name)
    _check_installed(kind)
    parameters = inspect.signature(kind).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for option in sorted(options.keys() - parameters.keys()):
            raise ValueError(f"{spec.name} has no option {option!r}. {suggest(option, parameters)}")
    spec.build()  # The constructor checks the options' values.
    return spec


def _missing_modules(kind: type[Backend]) -> list[str]:
    missing = (module for module in kind.requires if not is_installed(module))
    return list(dict.fromkeys(module.partition(".")[0] for module in missing))


def _check_installed(kind: type[Backend]) -> None:
    if missing := _missing_modules(kind):
        is_built_in = kind.__module__.startswith("runcast.")
        wanted = f"'runcast[{kind.name}]'" if is_built_in else " ".join(missing)
        raise ModuleNotFoundError(
            f"The {kind.name} backend needs {' and '.join(missing)}. Run: pip install {wanted}"
        )


def default_backends(*preferred: str) -> str:
    if chosen := os.environ.get("RUNCAST_BACKENDS"):
        return chosen
    for name in (*preferred, *_FALLBACKS):
        if not _missing_modules(backend_class(name)):
            return name
    raise ModuleNotFoundError(
        "No backend was named, and neither VisualDL nor TensorBoard is installed. Run: "
        "pip install 'runcast[visualdl]', or pass backends=[] to keep the journal only."
    )


@functools.cache
def _built_in() -> dict[str, metadata.EntryPoint]:
    """These are asked first, since finding the others means reading every installed package."""
    ours = (entry for own in metadata.distributions(name="runcast") for entry in own.entry_points)
    return {entry.name: entry for entry in ours if entry.group == _GROUP}


@functools.cache
def _installed() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=_GROUP)}
