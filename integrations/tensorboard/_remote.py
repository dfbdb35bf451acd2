"""Keeps a copy of the viewer's files in a store that fsspec reaches."""

from __future__ import annotations

import posixpath
from pathlib import Path

from runcast.backend import UnavailableError


class RemoteCopy:
    """Owns one run's files below a URL. Only the backend's thread uses it.

    Such stores cannot append or overwrite in place, so a file that has changed is sent whole.
    """

    def __init__(self, folder: Path, url: str, uid: str) -> None:
        try:
            import fsspec

            self._filesystem, top = fsspec.core.url_to_fs(url)
        except (ImportError, ValueError) as error:
            raise UnavailableError(f"fsspec cannot open {url} ({error})") from error
        self._folder = folder
        self._suffix = f".{uid}"
        self._sent: dict[Path, tuple[int, int]] = {}
        # A job on another machine has a journal of its own, and its file must stay.
        apart = posixpath.join(top, uid)
        is_ours = [name.endswith(self._suffix) for name in self._event_files(top)]
        is_apart = self._filesystem.exists(apart) or (is_ours and not any(is_ours))
        self._top = apart if is_apart else top

    def update(self) -> None:
        files = [path for path in sorted(self._folder.rglob("[!.]*")) if path.is_file()]
        marks = {path: ((status := path.stat()).st_size, status.st_mtime_ns) for path in files}
        if marks == self._sent:
            return
        targets = {path: self._target_of(path) for path in files}
        for path in (path for path in files if marks[path] != self._sent.get(path)):
            self._filesystem.makedirs(posixpath.dirname(targets[path]), exist_ok=True)
            self._filesystem.put_file(str(path), targets[path])
        for name in self._event_files(self._top):  # A rewind rebuilds the file under a new name.
            if name.endswith(self._suffix) and name not in targets.values():
                self._filesystem.rm_file(name)
        self._sent = marks

    def _target_of(self, path: Path) -> str:
        name = path.relative_to(self._folder).as_posix()
        return posixpath.join(self._top, name + self._suffix * ("tfevents" in name))

    def _event_files(self, top: str) -> list[str]:
        self._filesystem.invalidate_cache(top)
        names = self._filesystem.ls(top, detail=False) if self._filesystem.exists(top) else ()
        return [posixpath.join(top, n) for n in map(posixpath.basename, names) if "tfevents" in n]
