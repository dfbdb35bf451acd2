"""A run's folder is data, not authority: its options may name only places that the user has chosen.

A copy of a folder does not tell whose it was. So each job notes the places that it names in the
user's home, where a later `runcast sync` finds them.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import shlex
from collections.abc import Collection
from pathlib import Path

from runcast._errors import log
from runcast._store.folder import RunFolder
from runcast._values.text import for_shell
from runcast.backend import Backend, UnavailableError

ALLOW_VARIABLE = "RUNCAST_ALLOW"


def remember_places(backend: Backend) -> None:
    for place in backend.places():
        _remember(place)


def remember_location(location: str) -> None:
    if "://" in location:
        _remember(location.rpartition("/")[0])


def check_location(url: str) -> None:
    """For a checkpoint's URL that comes from a folder. Reading it may send the user's keys."""
    if not _is_chosen(place := url.rpartition("/")[0]):
        raise UnavailableError(
            f"no job of yours has saved to {place}. If you trust it with your keys, name it in "
            f"{ALLOW_VARIABLE}"
        )


def check_places(backend: Backend, allowed: Collection[str] = ()) -> None:
    """For a backend whose options come from a folder."""
    foreign = [
        place
        for place in backend.places()
        if not (place in allowed or _is_chosen(place) or backend.is_own_place(place))
    ]
    if foreign:
        flags = " ".join(f"--allow={for_shell(place)}" for place in foreign)
        raise UnavailableError(
            f"the run's folder asks for {', '.join(map(repr, foreign))}, which none of your "
            f"settings names, so nothing was sent. If you trust it with your key and the run's "
            f"files, give `runcast sync` {flags}, or name it in {ALLOW_VARIABLE}"
        )


def check_links(backend: Backend, folder: RunFolder) -> None:
    links = itertools.chain(
        *map(folder.links_out, (folder.journal, folder.delivery)),
        (path for path in (folder.media, folder.staged) if not folder.holds(path)),
        folder.links_out(folder.path / backend.name, backend.sdk_folders),
    )
    for link in links:
        raise UnavailableError(
            f"{link} is a link that leads out of the run's folder, so nothing was sent. "
            "Delete it, or put what it stands for in its place"
        )


def _remember(place: str) -> None:
    try:
        _mark_of(place).parent.mkdir(parents=True, exist_ok=True)
        _mark_of(place).touch()
    except OSError:  # Then the user is asked for the place, which loses nothing.
        log.debug("cannot note a place", exc_info=True)


def _is_chosen(place: str) -> bool:
    allowed = shlex.split(os.environ.get(ALLOW_VARIABLE, ""))
    return place in allowed or os.path.exists(_mark_of(place))


def _mark_of(place: str) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    digest = hashlib.sha256(place.encode(errors="backslashreplace")).hexdigest()
    return Path(state, "runcast", "places", digest)
