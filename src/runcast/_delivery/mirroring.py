"""Copies a run to an fsspec store. It is a destination with a cursor, but no tracker."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import os
import re
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from runcast._delivery.cursor import MIRROR, server_cursors
from runcast._errors import RuncastError
from runcast._files import mark_of, read_json
from runcast._mirror import layout
from runcast._mirror.layout import FILES, INDEX, PIECES, STAGED, Head, Piece
from runcast._mirror.pieces import extended
from runcast._mirror.place import Place, in_parallel, is_local_to_process
from runcast._store import digests, staging
from runcast._store.curves import CurveIndex, Indexer
from runcast._store.index import JournalIndex
from runcast._store.outcome import Glance
from runcast._store.snapshot import snapshot_path
from runcast._store.writer import WriterInfo
from runcast._threads import deadline_in
from runcast._values.redaction import redact_text
from runcast.backend import Backend, Context, UnavailableError
from runcast.events import Event, Status

_GLANCE_SECONDS = 30.0
_UNFINISHED = re.compile(r"^\.|\.lock$")


class Mirror(Backend):
    """Owns one run's folder in the mirror. The thread `runcast-uploads` sends its checkpoints."""

    name = MIRROR
    requires = ("fsspec",)
    shows_console = True
    flush_seconds = 4.0

    def __init__(self, *, url: str, project: str) -> None:
        """`project` is the name of the project's folder."""
        self._url, self._project = url, project
        self._has_opened = False

    def destination(self) -> str:
        return self._url

    def places(self) -> list[str]:
        return [self._url]

    def works_in_another_process(self) -> bool:
        return not is_local_to_process(self._url)

    def open(self, context: Context) -> str:
        self._context, self._folder = context, context._folder
        self._job = re.sub(r"\W", "", context.job, flags=re.ASCII)[:32] or "0"
        self._given = context.position
        self._index = JournalIndex()
        self._glance, self._glance_due_at = Glance(), 0.0
        self._uploading: threading.Thread | None = None
        self._upload_error: OSError | None = None
        self._take_folder()
        self._has_opened = True
        return redact_text(self._place.url)

    def write(self, batch: Sequence[Event]) -> None:
        self._given = batch[-1].position

    def stored(self) -> int:
        return self._head.position if self._head else 0

    def flush(self) -> None:
        self._send(None)
        if not (self._uploading and self._uploading.is_alive()):
            error, self._upload_error = self._upload_error, None
            if error:
                self._context.notice(f"a checkpoint has to wait ({error}).", topic="upload")
            if self._copies().keys() != self._staged.keys():
                self._uploading = threading.Thread(
                    target=self._try_uploads, name="runcast-uploads", daemon=True
                )
                self._uploading.start()

    def close(self, status: Status | None) -> None:
        has_opened, self._has_opened = self._has_opened, False
        if has_opened:
            self._send(None)
        if has_opened and status:
            if self._uploading:
                self._uploading.join()
            self._send_uploads()
            Indexer(self._folder.journal).update(math.inf)
            self._send(status)
            self._discard_unused_pieces()

    def verify(self, context: Context) -> Iterable[tuple[Event | None, str]]:
        self.open(context)
        self._has_opened = False
        there = self._place.files(PIECES)
        pieces = self._head.pieces if self._head else ()
        is_whole = all(there.get(f"{PIECES}/{piece.name}") == piece.size for piece in pieces)
        if self.stored() < context.position or not is_whole or self._unsent_files():
            context.start_over("it lacks a part of the run")
        return ()

    def _take_folder(self) -> None:
        """The first that is free, or that holds the beginning of this very journal."""
        try:
            project = Place.of(self._url) / self._project
        except RuncastError as error:
            raise UnavailableError(str(error)) from error
        journal, id = self._folder.journal, self._context.run.id
        for run in layout.folders_of(project, id):
            if (head := run.newest()) is None or head.is_start_of(journal):
                break
            if head.run.get("uid") == self._context.run.uid:
                self._context.check_is_latest(head.opened, head.position)
        if not run.place.url.endswith(f"/{id}"):
            self._context.notice(
                f"another job has written run {id} there. That stays as it is, and this job's copy "
                f"goes to {redact_text(run.place.url)}."
            )
        self._place, self._head = run.place, head
        self._head_names = layout.head_names(run.entries)
        self._files = {k: v for below in FILES for k, v in self._listed(run, below).items()}
        self._staged = self._listed(run, STAGED)
        self._index_mark: object = None
        there, self._pieces = self._listed(run, PIECES), list[Piece]()
        for piece in head.pieces if head else ():
            # Another job may still be alive, and merge its small pieces.
            is_ours = piece.is_full or piece.job == self._job
            if not is_ours or there.get(f"{PIECES}/{piece.name}") != piece.size:
                break
            self._pieces.append(piece)
        for name, top in self._own_files().items():  # A kill can leave a file short on a disk.
            if self._files.get(name) != staging.size_of([top / name]):
                self._files.pop(name, None)

    def _listed(self, run: layout.MirroredRun, below: str) -> dict[str, int]:
        return run.place.files(below) if below in run.entries else {}

    def _send(self, status: Status | None) -> None:
        """Whatever a head names is there before it."""
        folder, context = self._folder, self._context
        cursors = server_cursors(folder)  # First, so that none is ahead of the journal.
        index = self._index.catch_up(folder.journal, self._given if context.is_sync else None)
        if index.position < self.stored():  # `sync` has not read that far yet.
            return
        if status or time.monotonic() > self._glance_due_at:
            self._glance = Glance.of(CurveIndex(folder.journal, index.position))
            self._glance_due_at = deadline_in(_GLANCE_SECONDS if self._glance.metric else 0)
        is_known = self._head and self._head.encode() == self._head_of(cursors, status).encode()
        if is_known and not (status and self._pieces[1:]):
            return
        if layout.head_names(self._place.entries())[:1] != self._head_names[:1]:
            self._take_folder()
        in_parallel(self._upload, self._unsent_files())
        old, is_last = self._pieces, status is not None
        self._pieces = extended(
            old, folder.journal, index.position, self._place, self._job, is_last=is_last
        )
        head = self._head_of(cursors, status)
        name = layout.head_name(next(iter(self._head_names), None), self._job)
        (self._place / name).write(head.encode())
        unused = [*self._head_names, *(f"{PIECES}/{p.name}" for p in old if p not in self._pieces)]
        self._head, self._head_names = head, [name]
        in_parallel(lambda path: (self._place / path).discard(), unused)
        if (mark := mark_of(snapshot := snapshot_path(folder.journal))) != self._index_mark:
            if mark and folder.holds(snapshot):
                (self._place / INDEX).upload(snapshot)
            self._index_mark = mark

    def _head_of(self, cursors: dict[str, Any], status: Status | None) -> Head:
        folder, index = self._folder, self._index
        writer = WriterInfo.read(folder)
        # The job writes no heartbeat into a spare folder, which is in use only while it lives.
        alive_at = time.time() if folder.home else writer.alive_at
        copies, staged = self._copies(), self._staged.copy()
        unsent = {name.split("/")[1] for name in copies.keys() - staged.keys()}
        # A large copy is made in the background. Its hash follows, even if the copy fails.
        uncopied = staging.staged_ids(folder) - {name.split("/")[1] for name in copies}
        unsent |= {id for id in uncopied if not digests.path_of(folder, id).exists()}
        writer = dataclasses.replace(
            writer,
            alive_at=0 if status else alive_at,
            position=index.position,
            last_step=index.steps.last,
            backends={name: given for name, given in index.backends.items() if name != MIRROR},
            has_nan=index.has_nan,
            mirrored_status=index.status or "",
            ranks=(),
            path="",
        )
        return Head(
            read_json(folder.manifest),
            dataclasses.asdict(writer),
            index.opened,
            self._pieces,
            {name: c for name, c in cursors.items() if c["position"] <= index.position},
            read_json(folder.companion),
            index.position + sum(self._files.values()),
            min((upload.position for upload in index.uploads if upload.id in unsent), default=0),
            self._glance,
        )

    def _own_files(self) -> dict[str, Path]:
        """The folder that has each, by its path. A spare folder's are mostly at home."""
        tops = {self._folder.path, (self._folder.home or self._folder).path}
        files: dict[str, Path] = {}
        for top, below in itertools.product(tops, FILES):
            with contextlib.suppress(FileNotFoundError):
                names = itertools.filterfalse(_UNFINISHED.search, os.listdir(top / below))
                files.update((f"{below}/{name}", top) for name in names)
        return files

    def _unsent_files(self) -> list[tuple[str, Path]]:
        tops, holds = self._own_files(), self._folder.holds
        unsent = ((name, tops[name] / name) for name in tops.keys() - self._files.keys())
        return [(name, path) for name, path in unsent if path.is_file() and holds(path)]

    def _upload(self, file: tuple[str, Path]) -> None:
        name, path = file
        (self._place / name).upload(path)
        self._files[name] = path.stat().st_size

    def _copies(self) -> dict[str, Path]:
        """Those of checkpoints and artifacts that some tracker has yet to store."""
        copies, kept = {}, staging.ids_with_copies(self._folder)
        for upload in (upload for upload in self._index.uploads if upload.id in kept):
            names = [file["name"] for file in upload.files]
            for name, path in (staging.copies_of(self._folder, upload.id, names) or {}).items():
                copies[f"{STAGED}/{upload.id}/{name}"] = path
        return copies

    def _try_uploads(self) -> None:
        try:
            self._send_uploads()
        except OSError as error:
            self._upload_error = error

    def _send_uploads(self) -> None:
        place, staged, copies = self._place, self._staged, self._copies()
        for name in staged.keys() - copies.keys():
            (place / name).discard()
            del staged[name]
        for name, path in reversed(copies.items()):
            try:
                if staged.get(name) != (size := path.stat().st_size):
                    (place / name).upload(path)
                    staged[name] = size
            except FileNotFoundError:
                if path.exists():  # Else the trackers have stored it meanwhile.
                    raise

    def _discard_unused_pieces(self) -> None:
        """Earlier jobs' last ones, which this job has sent again."""
        found = filter(None, map(Piece.named, (self._place / PIECES).entries()))
        unused = [p for p in found if p not in self._pieces and p.is_in(self._folder.journal)]
        if layout.head_names(self._place.entries())[:1] == self._head_names:
            in_parallel(lambda piece: (self._place / PIECES / piece.name).discard(), unused)
