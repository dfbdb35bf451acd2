"""How the ranks that do not log stand. Each reports in a folder that rank zero knows too.

They share no id, so the folder is named after what their launcher has told them all.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from runcast._files import patiently, read_json
from runcast._status import causes_first, is_cause
from runcast._store.last_lines import has_died, host_of, last_words, remove
from runcast.events import Failure, SystemSample

BEAT_SECONDS = 2.0

_MOST_FAILURES = 16
_LITTER_SECONDS = 7 * 24 * 3600.0


@dataclasses.dataclass(frozen=True)
class RankReport:
    """One rank's `<process>.json`. Its `LastLines` lie beside it."""

    rank: int
    started: float
    alive_at: float
    pause: float
    """Until the next report."""
    place: str
    """Where its main thread stands."""
    still_since: float
    memory_kills: Sequence[Any] = ()
    has_ended: bool = False
    failure: Sequence[Any] = ()
    """The time, type, message and traceback of its exception."""


class Standing(NamedTuple):
    """Where a rank that has raised nothing stands."""

    rank: int
    host: str
    place: str
    since: float


def write_report(path: Path, fields: dict[str, Any]) -> None:
    """Without `fsync`, since a thousand ranks may do this every few seconds."""
    draft = path.with_name(f".{path.name}")
    draft.write_text(json.dumps(fields))
    patiently(lambda: draft.replace(path))


def failures_of_ranks(
    folders: Iterable[str],
    lifetime: tuple[float, float],
    own: Sequence[Failure],
    *,
    waits: bool,
    zero: Standing | None = None,
) -> list[Failure]:
    """Their exceptions, and if none of those or of `own` explains the end, who went silent.

    Args:
        lifetime: From when until when rank zero's process ran.
        waits: Whether to give them the time for their next report, if one has lost its peer.
    """
    began = time.monotonic()
    while True:
        reports = dict(_reports(folders, *lifetime))
        raised = [_raised(path, report) for path, report in reports.items() if report.failure]
        quiet = {path: report for path, report in reports.items() if not report.failure}
        known = [*own, *raised]
        if any(map(is_cause, known)):
            return _few(raised)
        dead = [_death(path, r) for path, r in quiet.items() if _is_dead(path, r)]
        patience = max((3 * r.pause for r in quiet.values() if not r.has_ended), default=0)
        if dead or not (known and waits) or time.monotonic() > began + patience:
            others = (
                Standing(r.rank, host_of(p), r.place, r.still_since) for p, r in quiet.items()
            )
            return _few([*(dead or _stuck([*others, *filter(None, [zero])], known)), *raised])
        time.sleep(0.1)


def samples_of_nodes(folders: Iterable[str]) -> Iterator[SystemSample]:
    for path in (path for folder in folders for path in Path(folder).glob("[!.]*.load")):
        with contextlib.suppress(OSError, KeyError):
            found = read_json(path)
            yield SystemSample(found["time"], 0, found["values"], host_of(path))


def clear(folders: Sequence[str]) -> None:
    """What rank zero has recorded, and what jobs of last week have left."""
    for folder in map(Path, folders):
        with contextlib.suppress(OSError):
            for path, report in _reports([str(folder)], 0, time.time()):
                if report.has_ended or _is_dead(path, report):
                    remove(*folder.glob(f"{path.stem}.*"))
            old = time.time() - _LITTER_SECONDS
            remove(*(path for path in folder.parent.glob("*/*") if path.stat().st_mtime < old))
            folder.parent.rmdir()


def _reports(
    folders: Iterable[str], start: float, stop: float
) -> Iterator[tuple[Path, RankReport]]:
    for path in (path for folder in folders for path in Path(folder).glob("[!.]*.json")):
        with contextlib.suppress(OSError, TypeError):
            report = RankReport(**read_json(path))
            if start <= report.alive_at and report.started <= stop:
                yield path.with_suffix(".txt"), report


def _is_dead(path: Path, report: RankReport) -> bool:
    return not report.has_ended and has_died(path, 2.5 * report.pause)


def _raised(path: Path, report: RankReport) -> Failure:
    at, kind, message, trace = report.failure
    return Failure(at, kind, message, trace, rank=report.rank, host=host_of(path))


def _death(path: Path, report: RankReport) -> Failure:
    _, death = last_words(path, report.alive_at, report.memory_kills)
    message = f"{death.message}. It was last heard of at {_clock(report.alive_at)}"
    return dataclasses.replace(death, message=message, rank=report.rank)


def _stuck(quiet: list[Standing], known: list[Failure]) -> Iterator[Failure]:
    """Those that wait for it all stand at one place, which is where some have timed out."""
    waits = [f.traceback for f in known if re.search(r"(?i)\btimed? ?out", f.message)]
    lines = re.findall(r'([^/\\"]+)", line (\d+)', "".join(waits))
    elsewhere = [one for one in quiet if tuple(one.place.rsplit(":", 1)) not in lines]
    suspects = (elsewhere or quiet) if waits else []
    places = Counter(one.place for one in suspects)
    for one in (one for one in suspects if places[one.place] == min(places.values())):
        message = f"it raised nothing, and has stood at {one.place} since {_clock(one.since)}"
        yield Failure(one.since, "Silent", message, "", rank=one.rank, host=one.host)


def _few(failures: list[Failure]) -> list[Failure]:
    """A thousand ranks can fail alike."""
    return causes_first(failures)[:_MOST_FAILURES]


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))
