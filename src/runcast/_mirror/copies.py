"""Brings a mirrored run onto this disk: into a cache for a reader, or into a job's own folder."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from runcast._errors import RuncastError
from runcast._files import delete, read_json, replacing, write_json
from runcast._mirror import layout
from runcast._mirror.layout import FILES, INDEX, PIECES, STAGED, Head, MirroredRun, Piece
from runcast._mirror.place import Place, in_parallel, is_url
from runcast._store import journal
from runcast._store.bookmarks import find_point
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex
from runcast._store.lock import FileLock
from runcast._store.outcome import Glance
from runcast._store.snapshot import snapshot_path
from runcast._store.writer import SILENCE_SECONDS
from runcast._values.redaction import redact_text

QUIET_SECONDS = 25.0
"""A live job's heartbeat reaches the mirror more often than this."""

_POLL_SECONDS = 0.5
_TRIES = 5


class CachedRun(RunFolder):
    """A mirrored run in the user's cache. Its journal has holes, which are filled as it is read."""

    def __init__(self, run: MirroredRun) -> None:
        top, *names = ("//" + run.place.path).rsplit("/", 2)
        key = f"{run.place.url.partition(':')[0]} {top}".encode(errors="replace")
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        mirror = Path(cache, "runcast", "mirrors", hashlib.sha256(key).hexdigest()[:16])
        super().__init__(Path(os.path.abspath(mirror), *(n.strip(".") or "_" for n in names)))
        self._run, self._fetched, self._turn = run, set[Piece](), threading.RLock()
        self.location = redact_text(run.place.url)
        self.complete_until = 0
        self._indexed = -1
        self.head = self._take_head()
        self.id = str(self.head.run.get("id"))
        journal.fillers[self.journal] = self._fill

    def __reduce__(self) -> tuple[Callable[[str], CachedRun], tuple[str]]:
        return cached_run, (self._run.place.url,)

    def refresh(self) -> None:
        with self._turn, reading(self.location):
            self._run.entries = {}
            self.head = self._take_head()

    def complete(self, *, with_uploads: bool = False) -> None:
        head = self.head
        with reading(self.location):
            _download(self._run.place, self, (*FILES, *[STAGED] * with_uploads))
        self.complete_until = head.uploading - 1 if _is_uploading(head) else head.position

    def is_sent_by_job(self, backend: str) -> bool:
        return any(name.startswith(f"{backend}/") for name in self.head.cursors)

    @property
    def glance(self) -> Glance:
        match self.head.glance:
            case [float(began), str(metric), float(value)]:
                return Glance(began, metric, value)
        return Glance()

    def size(self) -> int:
        return self.head.size

    def _take_head(self) -> Head:
        if (head := self._run.newest()) is None:
            raise RuncastError(
                f"The run in {self.location} is damaged: none of its heads can be read."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        known = read_json(note := self.path / "mirror.json")
        history = [head.run.get("uid"), head.opened]
        if known.get("history") != history:  # The cursors may be beyond what the two jobs share.
            self._fetched.clear()
            delete(self.delivery)
        if known.get("history") != history or self.journal_size() < head.position:
            with self.journal.open("ab") as file:
                file.truncate(head.position)
        _write_small_files(self, head)
        # A run has not ended for a reader while its last checkpoint is on the way.
        write_json(
            self.writer, {**head.writer, **({"mirrored_status": ""} if _is_uploading(head) else {})}
        )
        write_json(note, {"history": history})
        return head

    def _fetch_index(self) -> None:
        """Once for each head, with the hashes that the journal's reader looks for."""
        if self._indexed != self.head.position:
            with contextlib.suppress(FileNotFoundError):
                if INDEX in self._run.entries:
                    (self._run.place / INDEX).download(snapshot_path(self.journal))
            _download(self._run.place, self, {"digests"} & self._run.entries.keys())
            self._indexed = self.head.position

    def _fill(self, start: int, stop: int) -> int:
        """Returns how far that was possible. Another reader may know of a later head."""
        stop = min(stop, self.head.position)

        def fetch(piece: Piece) -> None:
            first, last = max(start, piece.start), min(stop, piece.stop)
            if not piece.is_in(self.journal):
                if 2 * (last - first) >= piece.size:
                    first, last = piece.start, piece.stop
                with self.journal.open("r+b") as file:
                    file.seek(first)
                    file.write(_read(self._run.place, piece, first, last))
                if last - first < piece.size:
                    return
            self._fetched.add(piece)

        def fetch_all() -> None:
            self._fetch_index()
            wanted = (p for p in self.head.pieces if p.start < stop and start < p.stop)
            in_parallel(fetch, [piece for piece in wanted if piece not in self._fetched])

        with self._turn, reading(self.location):
            _while_pieces_go(fetch_all if start < stop else lambda: None, self.refresh)
        return stop


def _is_uploading(head: Head) -> bool:
    at = head.writer.get("alive_at")
    return bool(head.uploading) and isinstance(at, float) and time.time() < at + SILENCE_SECONDS


@contextlib.contextmanager
def reading(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RuncastError(redact_text(f"Cannot read {url} ({error}).")) from error


def cached_runs(url: str) -> tuple[list[CachedRun], list[RuncastError]]:
    """Those below a URL, and why any others cannot be read."""

    def cached(run: MirroredRun) -> CachedRun | RuncastError:
        try:
            with reading(run.place.url):
                return CachedRun(run)
        except RuncastError as error:
            return error

    try:
        with reading(url):
            found = in_parallel(cached, layout.runs_below(Place.of(url)))
    except RuncastError as error:
        return [], [error]
    errors = [error for error in found if isinstance(error, RuncastError)]
    return [run for run in found if isinstance(run, CachedRun)], errors


def urls_called(url: str) -> list[str]:
    """Of the runs that `<mirror>/<project>/<name>` stands for."""
    project, _, name = url.rstrip("/").rpartition("/")
    if not is_url(project):
        return []
    with reading(project):
        runs = layout.runs_below(Place.of(project), depth=1)
        heads = zip(runs, in_parallel(MirroredRun.newest, runs), strict=True)
    return [run.place.url for run, head in heads if head and head.run.get("name") == name]


def cached_run(url: str) -> CachedRun:
    with reading(url):
        if not layout.head_names(entries := (place := Place.of(url)).entries()):
            raise RuncastError(
                redact_text(f"There is no run in {url}. Give <mirror>/<project>/<id>.")
            )
        return CachedRun(MirroredRun(place, entries))


def find_mirrored_point(project_url: str, fingerprint: str, location: str) -> Any:
    """It names no folder, since a job must not go on in the cache."""
    point = find_point(cached_runs(project_url)[0], fingerprint, location)
    return point and {name: value for name, value in point.items() if name != "dir"}


def find_later_history(
    project_url: str, path: str, id: str, uid: str | None
) -> tuple[str, bool] | None:
    """The run's URL and whether a job is writing it, if it has more than the folder at `path`."""
    folder = RunFolder(Path(path), id)
    own, found = folder.read_uid(), []
    for run in layout.folders_of(Place.of(project_url), id):
        if (head := run.newest()) is None:
            break
        if head.run.get("id") == id and {own, uid} <= {None, head.run.get("uid")}:
            found.append((head, run.place))
    if not found:
        return None
    head, place = max(found, key=lambda one: one[0].opened)
    is_ahead = own and JournalIndex().catch_up(folder.journal).opened > head.opened
    if is_ahead or (own and head.is_start_of(folder.journal)):
        return None
    return place.url, _is_live(place, head)


def _is_live(place: Place, head: Head) -> bool:
    """A job that was preempted a moment ago has a recent heartbeat too, but does not keep it up."""
    began = heard = time.time()
    while head.alive_at and time.time() < min(head.alive_at, heard) + QUIET_SECONDS:
        if heard > began + QUIET_SECONDS / 2:
            return True
        time.sleep(_POLL_SECONDS)
        before, head = head, MirroredRun(place).newest() or head
        heard = heard if head.alive_at == before.alive_at else time.time()
    return False


def restore(url: str, path: str, id: str) -> None:
    """A kill at any moment leaves no run in the folder, or the one that was there, or this one."""
    folder, place = RunFolder(Path(path), id), Place.of(url)
    lock = FileLock(folder.lock)
    try:
        if lock.acquire():
            _while_pieces_go(lambda: _restore(place, folder))
    finally:
        lock.release()


def _while_pieces_go(read: Callable[[], None], refresh: Callable[[], None] = lambda: None) -> None:
    """A live job may merge a piece between the reading of its head and of that piece."""
    for _ in range(_TRIES):
        with contextlib.suppress(FileNotFoundError):
            return read()
        refresh()
    return read()


def _restore(place: Place, folder: RunFolder) -> None:
    if (head := MirroredRun(place).newest()) is None:
        raise OSError("it has been deleted")
    with replacing(folder.journal) as file:
        small = [piece for piece in head.pieces if not piece.is_full]
        tail = in_parallel(lambda piece: _read(place, piece, piece.start, piece.stop), small)
        for piece in (piece for piece in head.pieces if piece.is_full):
            file.write(_read(place, piece, piece.start, piece.stop))
        file.writelines(tail)
        _download(place, folder, (*FILES, STAGED))
        if folder.journal_size():  # Its last seconds may be nowhere else.
            shutil.copyfile(folder.journal, folder.path / f"journal-{time.time():.0f}.bin")
        for stale in (folder.delivery, folder.writer, folder.last_lines):
            delete(stale)
    with contextlib.suppress(FileNotFoundError):
        (place / INDEX).download(snapshot_path(folder.journal))
    _write_small_files(folder, head)
    folder.write_info(folder.read_info())


def _read(place: Place, piece: Piece, start: int, stop: int) -> bytes:
    content = (place / PIECES / piece.name).read(start - piece.start, stop - piece.start)
    is_whole = stop - start == piece.size
    if len(content) != stop - start or (is_whole and zlib.crc32(content) != piece.checksum):
        raise OSError(f"the piece {piece.name} of its journal is damaged")
    return content


def _download(place: Place, folder: RunFolder, subfolders: Iterable[str]) -> None:
    def download(name: str) -> None:
        if folder.holds(file := folder.path / name):
            with contextlib.suppress(FileNotFoundError):  # A tracker has stored it since.
                (place / name).download(file)

    def is_here(name: str, size: int) -> bool:
        return (folder.path / name).is_file() and (folder.path / name).stat().st_size == size

    sizes = {name: size for below in subfolders for name, size in place.files(below).items()}
    in_parallel(download, [name for name, size in sizes.items() if not is_here(name, size)])


def _write_small_files(folder: RunFolder, head: Head) -> None:
    for name, cursor in head.cursors.items():
        path, position = folder.delivery / name, cursor.get("position")
        if isinstance(position, int) and read_json(path).get("position", -1) < position:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_json(path, cursor)
    if head.companion:
        write_json(folder.companion, head.companion)
    write_json(folder.manifest, head.run)
