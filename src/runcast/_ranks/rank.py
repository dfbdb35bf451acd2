"""Decides whether this process is the one that logs. It never makes a collective call."""

from __future__ import annotations

import functools
import os
import socket
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from runcast._errors import say
from runcast._ranks import distributed

RANK_VARIABLE = "RUNCAST_RANK"

# `mpirun` is started inside a SLURM job, so its word comes first.
_SCHEDULER_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")


class Verdict(NamedTuple):
    """Whether this process logs, and the scheduler's variable if only that decided it."""

    primary: bool
    scheduler_variable: str | None = None


def requested_rank(environ: Mapping[str, str]) -> int | None:
    text = environ.get(RANK_VARIABLE, "").strip()
    if text and not text.isdecimal():
        raise ValueError(f"{RANK_VARIABLE} is {text!r}. Set it to 0 in the process that logs.")
    return int(text) if text else None


def read_launcher(environ: Mapping[str, str]) -> Verdict:
    """What the innermost launcher's variables say. An outer launcher's are only inherited."""
    first = functools.partial(_first, environ)
    local = first("LOCAL_RANK")
    if local is not None and (rank := first("RANK")) is not None:
        # Kubeflow sets RANK per node, and Lightning's children then inherit it.
        return Verdict(rank == 0 and local == 0)
    if (rank := first("PADDLE_TRAINER_ID")) is not None:
        return Verdict(rank == 0 and not local)
    if local is not None:
        return Verdict(local == 0 and not first("NODE_RANK", "GROUP_RANK", "SLURM_NODEID"))
    if (rank := first("RANK")) is not None:
        return Verdict(rank == 0)
    if first("NODE_RANK", "GROUP_RANK"):
        return Verdict(False)
    for name in _SCHEDULER_VARIABLES:
        if (rank := first(name)) is not None:
            return Verdict(rank == 0, name)
    return Verdict(True)


def is_primary(explicit_rank: int | None, *, says_why: bool = True) -> bool:
    if distributed.in_data_worker():
        return False
    for rank in (explicit_rank, requested_rank(os.environ), distributed.group_rank()):
        if rank is not None:
            return rank == 0
    primary, variable = read_launcher(os.environ)
    if says_why and variable and not primary and os.getpid() not in _told:
        _told.add(os.getpid())
        say(
            f"this process logs nothing, because {variable} is {os.environ[variable]}. If it is a "
            f"separate experiment rather than a rank of a distributed job, set {RANK_VARIABLE}=0."
        )
    return primary


_told: set[int] = set()


def job_address() -> str | None:
    """What a launcher tells all the ranks of one job, and no other job that runs meanwhile."""
    environ = os.environ
    address = environ.get("PADDLE_TRAINER_ENDPOINTS", "")
    if "," not in address:
        if "MASTER_PORT" not in environ:
            return None
        address = f"{environ.get('MASTER_ADDR')}:{environ['MASTER_PORT']}"
    host = socket.gethostname() if address.startswith(("127.", "localhost", "::1")) else ""
    return f"{host} {address} {environ.get('TORCHELASTIC_RESTART_COUNT', '')}"


def own_rank(explicit_rank: int | None) -> int:
    """Before a process group is up, Lightning's ranks know only their number on their node."""
    names = (RANK_VARIABLE, "RANK", "PADDLE_TRAINER_ID", "LOCAL_RANK", *_SCHEDULER_VARIABLES)
    return explicit_rank or distributed.group_rank() or _first(os.environ, *names) or 0


def is_first_on_node() -> bool:
    names = ("LOCAL_RANK", "PADDLE_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
    return not _first(os.environ, *names)


def _first(environ: Mapping[str, str], *names: str) -> int | None:
    texts = (environ.get(name, "").strip() for name in names)
    return next((int(text) for text in texts if text.isdecimal()), None)


class NullExperiment:
    """Stands in for a tracker's object on other ranks. It has no state, and does nothing."""

    def __getattr__(self, name: str) -> NullExperiment:
        if name.startswith("__"):
            # Protocols such as pickling and `__array__` must see that it has no such thing.
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> NullExperiment:
        return self

    def __getitem__(self, key: Any) -> NullExperiment:
        return self

    def __enter__(self) -> NullExperiment:
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def _ignore(self, *args: Any) -> None:
        pass

    __setattr__ = __delattr__ = __setitem__ = __delitem__ = __exit__ = _ignore
