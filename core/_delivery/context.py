"""What a backend is told of the run that it delivers."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

from runcast._delivery.cursor import Cursor
from runcast._media.draft import Desk
from runcast._media.forms import Forms
from runcast._problems import Problems, describe
from runcast._store import staging
from runcast._store.claim import WriterNote
from runcast._store.folder import RunFolder
from runcast._store.journal import make_durable, read_events
from runcast._store.media import store_media
from runcast._store.overview import Overview
from runcast._values.secrets import redact_text
from runcast.events import Checkpoint, Event, Image, Media, Point, Text, Upload


class Context:
    """A backend's view of the run. It is handed to `Backend.open` and stays current."""

    def __init__(
        self,
        backend: str,
        folder: RunFolder,
        cursor: Cursor,
        overview: Overview,
        ahead: Overview,
        problems: Problems,
        may_end: bool,
    ) -> None:
        self.run = folder.read_info()
        self.run_dir = folder.path
        self.folder = folder.path / backend
        """A place for this backend's own files. The backend creates it."""
        self.position = cursor.position
        """The position after which events are sent. The destination has all that came before."""
        self.state = cursor.state
        """JSON data that is kept for this destination, and saved after each batch."""
        self.origin = WriterNote.read(folder).origin
        """The process that logs the run, which need not be this one."""
        self.may_end = may_end
        """False if `close` will be given no status, because the run goes on elsewhere."""
        self._backend = backend
        self._folder = folder
        self._cursor = cursor
        self._overview, self._ahead = overview, ahead
        self._problems = problems

    @property
    def hparams(self) -> Mapping[str, Any]:
        """All hyperparameters so far, those of the batch being written included."""
        return self._overview.hparams

    @property
    def series(self) -> list[tuple[type[Point], str]]:
        """The kind and key of every series so far, in the order in which they began."""
        return list(self._overview.series)

    def save_state(self) -> None:
        """Save `state` now, as after creating something remote that must not be created twice."""
        make_durable(self._folder.journal)  # The state may name positions in it.
        self._cursor.save()

    def history(self, position: int) -> Iterator[Event]:
        """The run from its start up to `position`, less the points that were superseded."""
        return self._overview.surviving(self._folder.journal, position)

    def events(self, start: int, stop: int | None = None) -> Iterator[Event]:
        """The events between two positions, less the points that `write` is spared too."""
        events = read_events(self._folder.journal, start, stop)
        return itertools.filterfalse(self._ahead.supersedes, events)

    def media_file(self, file: str) -> Path | None:
        """The file that an event names. None, with a notice, if it is not in the run's folder."""
        path = self._folder.media / Path(file).name
        if path.is_file():
            return path
        self.notice(f"{path} is gone, so it is left out, as are any others.", topic="media")
        return None

    def forms(self, *kinds: type[Media], captioned: Collection[type[Media]] = ()) -> Forms:
        """Turns any media event into the nearest of `kinds`, text and images, with `.of(event)`."""
        store = functools.partial(store_media, self._folder)
        desk = Desk(store, lambda message: self.notice(f"{message}."))
        return Forms({Text, Image, *kinds}, captioned, self.media_file, desk)

    def upload_files(self, upload: Upload, *, keep: bool = False) -> dict[str, Path] | None:
        """Files with an upload's bytes, by name. None if only its location can be recorded.

        With `keep` they outlast the delivery, as an offline store needs.
        """
        files = staging.locate(self._folder, upload) if upload.upload else None
        if upload.upload and files is None:
            self.notice(
                f"{upload.location} has changed or gone since it was logged, so only its "
                "location is recorded."
            )
        if files and keep:
            return staging.keep(self._folder, files, self.kept_folder(upload))
        return files

    def kept_folder(self, upload: Upload) -> Path:
        return self.folder / staging.KEPT / Path(upload.id).name

    def is_unchanging(self, file: Path) -> bool:
        """Whether one of `upload_files` is a private copy, rather than the user's own file."""
        return staging.is_copy(self._folder, file)

    def surplus(self, stored: Checkpoint) -> list[Checkpoint]:
        """The earlier checkpoints that `keep=` lets go, now that this one is stored."""
        so_far = [c for c in self._overview.checkpoints if c.position <= stored.position]
        holders = {alias: checkpoint.id for checkpoint in so_far for alias in checkpoint.aliases}
        older = so_far[: -stored.keep] if stored.keep else []
        return [checkpoint for checkpoint in older if checkpoint.id not in holders.values()]

    def refused(self, what: str, reason: str) -> None:
        """Report, once for each `what`, that the tracker will never take something."""
        message = f"{self._backend}: it refused {what} ({reason}). The rest goes on."
        self._problems.report_later(redact_text(message), topic=(self._backend, what))

    @contextlib.contextmanager
    def converting(self, event: Media) -> Iterator[None]:
        """Leave out, with a report, an item that the tracker's own classes will never take."""
        try:
            yield
        except (ValueError, TypeError, OverflowError, LookupError) as error:
            self.refused(repr(event.key), describe(error))

    def notice(self, message: str, *, topic: Hashable = None) -> None:
        """Tell the user once of something that this tracker cannot show."""
        self._problems.notice(
            f"{self._backend}: {message}", topic=(self._backend, topic or message)
        )
