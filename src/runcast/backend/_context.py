"""What a backend is told of the run that it delivers."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from runcast._errors import ErrorReporter, OutdatedCopyError, describe, log
from runcast._media.embeddings import load_vectors
from runcast._media.fallbacks import MediaFallbacks
from runcast._media.pending import EncodeContext
from runcast._store import earlier, staging
from runcast._store.best import RunningSummary
from runcast._store.folder import RunFolder, store_media
from runcast._store.index import JournalIndex
from runcast._store.journal import make_durable, read_event_ending_at, read_events
from runcast._store.ranking import surplus_among
from runcast._store.summary import summarize
from runcast._store.unstored import State, Unstored, kind_of
from runcast._store.writer import WriterInfo
from runcast._values.redaction import redact_text
from runcast.events import (
    Checkpoint,
    Embedding,
    Event,
    Failure,
    Image,
    Media,
    Point,
    Status,
    Text,
    Upload,
)

_LONGEST_REASON = 500
_EARLIER = "earlier part"


class SavedProgress(Protocol):
    """What a context needs of its destination's cursor."""

    position: int
    state: dict[str, Any]
    ended: Status | None
    unstored: dict[int, Unstored]

    def waiting(self) -> list[int]: ...

    def save(self) -> None: ...


class Context:
    """A backend's view of the run, for its thread alone. `open` gets it, and it stays current."""

    def __init__(
        self,
        backend: str,
        folder: RunFolder,
        cursor: SavedProgress,
        index: JournalIndex,
        ahead: JournalIndex,
        errors: ErrorReporter,
        may_end: bool,
        is_sync: bool = False,
    ) -> None:
        self.run = folder.read_info()
        """Its name and tags are the latest, and follow each `Relabel` that `write` is given."""
        self.run_dir = folder.path
        self.folder = folder.path / backend
        """A place for this backend's own files. The backend creates it."""
        self.position = cursor.position
        """The position after which events are sent. The destination has all that came before."""
        self.state = cursor.state
        """JSON data that is kept for this destination, and saved after each batch."""
        writer = WriterInfo.read(folder)
        self.origin = writer.origin
        """The process that logs the run, which need not be this one."""
        self.job = writer.family or ""
        """Tells the `Run` object that logs, or last did, from any that resumes the run later."""
        self.allows_stop = writer.allows_stop
        """Whether a person may stop that job from a tracker."""
        self.uncaptured = tuple(writer.uncaptured)
        """What that job has left out of `capture`, and the SDK should not record either."""
        self.may_end = may_end
        """False if `close` will be given no status, because the run goes on elsewhere."""
        self.is_sync = is_sync
        """Whether a command such as `runcast sync` delivers the run, rather than its own job."""
        self._backend = backend
        self._folder = folder
        self._cursor = cursor
        self._index, self._ahead = index, ahead
        self._errors = errors
        self._without_files: set[str] = set()

    @property
    def hparams(self) -> Mapping[str, Any]:
        """All hyperparameters so far, those of the batch being written included."""
        return self._index.hparams

    @property
    def series(self) -> list[tuple[type[Point], str]]:
        """The kind and key of every series so far, in the order in which they began."""
        return list(self._index.series)

    @property
    def openings(self) -> list[tuple[int, float]]:
        """The position and the time of each `Start`.

        A job that resumes from a mirror may reuse positions that the last job had sent.
        """
        return sorted({(int(at), time) for at, time in (*self._index.starts, *self._ahead.starts)})

    @property
    def failure(self) -> Failure | None:
        """The exception that has ended the run, as of the batch being written."""
        return self._index.failure

    def summary(self) -> dict[str, float]:
        """For `verify`: what `Backend.write_summary` should have left. It reads the journal."""
        return self._with_earlier_best(RunningSummary(self._index, self._folder.journal).values())

    def recall(self, summary: Mapping[str, Any], checkpoints: Iterable[Checkpoint]) -> None:
        """In `open`: the tracker's run was begun from another journal, and has these results.

        Their best values and aliases then stay until they are beaten, and `keep=` counts them.

        Args:
            checkpoints: The oldest first. Only `id`, `step`, `aliases` and `metadata` are read.
        """
        own = {c.id for c in (*self._index.checkpoints, *self._ahead.checkpoints)}
        self.state[_EARLIER] = earlier.to_json(summary, (c for c in checkpoints if c.id not in own))
        self._errors.notice(earlier.notice_of(self.run.id), topic=earlier.TOPIC)

    def check_is_latest(self, opened: float, position: int, *, has_finished: bool = False) -> None:
        """In `open`, before any change: raises if `sync` would undo what a longer copy has sent.

        Args:
            opened: The time of the `Start` of the last job that the destination has heard from.
            position: How far that job had sent its journal.
            has_finished: Whether that job has told it that the run finished.
        """
        if not (self.is_sync and self.openings):
            return
        later_by = round(1000 * opened) - round(1000 * self.openings[-1][1])
        lacks_end = has_finished and summarize(self._folder).state in ("running", "crashed")
        if later_by > 0 or (
            later_by == 0 and (position > self._folder.journal_size() or lacks_end)
        ):
            raise OutdatedCopyError("it has a later part of the run than this copy of its folder")

    def save_state(self) -> None:
        """Save `state` now, as after creating something remote that must not be created twice."""
        make_durable(self._folder.journal)  # The state may name positions in it.
        self._cursor.save()

    def history(self, position: int) -> Iterator[Event]:
        """The run from its start up to `position`, less the points that were superseded."""
        return self._as_shown(self._index.surviving(self._folder.journal, position))

    def events(self, start: int, stop: int | None = None) -> Iterator[Event]:
        """The events between two positions, less the points that `write` is spared too."""
        events = read_events(self._folder.journal, start, stop)
        return self._as_shown(itertools.filterfalse(self._ahead.supersedes, events))

    def media_file(self, file: str) -> Path | None:
        """The file that an event names. None if it is not in the run's folder."""
        return self._folder.media_file(file)

    def forms(self, *kinds: type[Media], captioned: Collection[type[Media]] = ()) -> MediaFallbacks:
        """Turns any media event into the nearest of `kinds`, text and images, with `.of(event)`."""
        store = functools.partial(store_media, self._folder)
        encoding = EncodeContext(store, lambda message: self.notice(f"{message}."))
        return MediaFallbacks(
            {Text, Image, *kinds}, captioned, self.media_file, encoding, self.give_up
        )

    def vectors(self, event: Embedding) -> NDArray[np.float32]:
        """An embedding's vectors, one a row. Raises ValueError if its file is gone."""
        if (file := self.media_file(event.file)) is None:
            raise ValueError("its file is gone")
        return load_vectors(event, file.read_bytes())

    def upload_files(self, upload: Upload, *, keep: bool = False) -> dict[str, Path] | None:
        """Files with an upload's bytes, by name. None if only its location can be recorded.

        With `keep` they outlast the delivery, as an offline store needs. Training may write into
        a file unless it `is_unchanging`. After reading such a one, check that you get it again.
        """
        files = staging.locate(self._folder, upload) if upload.upload else None
        if files and keep:
            files = staging.keep(self._folder, upload, files, self.kept_folder(upload))
        if upload.upload and files is None:
            self._without_files.add(upload.id)
            if not self._is_replaced(upload):
                reason = "its files have changed or gone, so only their location is sent"
                self.give_up(upload, reason)
        else:
            self._without_files.discard(upload.id)
        return files

    def kept_folder(self, upload: Upload) -> Path:
        return self.folder / staging.KEPT / Path(upload.id).name

    def is_unchanging(self, file: Path) -> bool:
        """Whether one of `upload_files` is a private copy, rather than the user's own file."""
        return staging.is_copy(self._folder, file)

    def surplus(self, stored: Checkpoint) -> list[Checkpoint]:
        """The earlier checkpoints that `keep=` lets go now: none, if this one's files are lost."""
        record = self._cursor.unstored.get(stored.position)
        if stored.id in self._without_files or (record and record.state == "given up"):
            return []
        return surplus_among(self._earlier().in_checkpoints(self._index.checkpoints), stored)

    def postpone(self, event: Event, reason: str) -> None:
        """Record that an item is not stored, and may be later. `Backend.resend` will get it."""
        self._record(event.position, "waiting", kind_of(event), reason)

    def give_up(self, event: Event, reason: str) -> None:
        """Record that an item will never be stored, for a reason known to be about that item."""
        self._record(event.position, "given up", kind_of(event), reason)

    def mark_stored(self, event: Event) -> None:
        """Record that a postponed item has turned out to be stored."""
        self._cursor.unstored.pop(event.position, None)

    def waiting(self) -> Iterator[Event]:
        """The items that are postponed."""
        journal, positions = self._folder.journal, sorted(self._cursor.waiting())
        return self._as_shown(filter(None, (read_event_ending_at(journal, p) for p in positions)))

    def start_over(self, reason: str) -> None:
        """In `open` or `verify`: the destination has lost the run, so all of it is sent again."""
        self.position = self._cursor.position = 0
        self._cursor.ended = None
        self._cursor.unstored.clear()
        self.state.pop(_EARLIER, None)
        self.notice(f"{reason.rstrip('.')}, so the whole run is sent again.")

    def refused(self, what: str, reason: str) -> None:
        """Like `give_up`, where it is not known which event the tracker refused."""
        # No record ends one byte after another, so this hides no other item.
        first = self._cursor.position + 1
        self._record(first, "given up", what, reason, until=max(first, self._index.position))

    @contextlib.contextmanager
    def converting(self, event: Media) -> Iterator[None]:
        """Give up an item that the tracker's own classes will never take."""
        try:
            yield
        except (ValueError, TypeError, OverflowError, LookupError) as error:
            log.debug("%s: cannot convert %r", self._backend, event.key, exc_info=True)
            self.give_up(event, f"{event.key!r}: {describe(error)}")

    def notice(self, message: str, *, topic: Hashable = None) -> None:
        """Tell the user once of something that this tracker cannot show."""
        text = redact_text(f"{self._backend}: {message}")
        self._errors.notice(text, topic=(self._backend, topic or message))

    def _earlier(self) -> earlier.EarlierPart:
        return earlier.EarlierPart(self.state.get(_EARLIER, {}))

    def _with_earlier_best(self, values: Mapping[str, float]) -> dict[str, float]:
        merged = self._earlier().in_summary(values, self._index.definitions.goal_of)
        return {**merged, **self._index.summary}

    def _as_shown(self, found: Iterable[Event]) -> Iterator[Event]:
        if _EARLIER not in self.state:
            return iter(found)
        part = self._earlier()
        return (part.in_aliases(e) if isinstance(e, Checkpoint) else e for e in found)

    def _is_replaced(self, upload: Upload) -> bool:
        """Whether `keep=` lets it go in the end, as an offline store has done already."""
        known = {c.position: c for c in (*self._index.checkpoints, *self._ahead.checkpoints)}
        every = [known[position] for position in sorted(known)]
        return bool(every) and any(c.id == upload.id for c in surplus_among(every, every[-1]))

    def _record(self, position: int, state: State, kind: str, reason: str, until: int = 0) -> None:
        reason = redact_text(reason).rstrip(".")[:_LONGEST_REASON]
        self._cursor.unstored.pop(position, None)
        self._cursor.unstored[position] = Unstored(state, kind, reason, until)
        topic = (self._backend, state, kind)
        what = f"{'an' if kind[:1] in 'aeiou' else 'a'} {kind}"
        if state == "waiting":
            message = f"{what} has to wait ({reason}). It is tried again, and the rest goes on."
            self.notice(message, topic=topic)
        else:
            outcome = f"it refused {kind}" if until else f"{what} is given up"
            message = f"{self._backend}: {outcome} ({reason}). The rest goes on."
            self._errors.report_later(message, topic=topic)
