"""A folder in an fsspec store, with the few operations that every store has."""

from __future__ import annotations

import contextlib
import posixpath
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from runcast._errors import RuncastError, describe
from runcast._files import replacing
from runcast._values.redaction import redact_text

_AT_ONCE = 16
_CHUNK_BYTES = 8 << 20
# An object store takes any key, and these could lead out of a folder on some disk.
_UNSAFE_NAME = re.compile(r"\.{0,2}|.*[\\\x00].*|\w:.*", re.DOTALL)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def is_url(given: object) -> bool:
    return isinstance(given, str) and "://" in given


def is_local_to_process(url: str) -> bool:
    """Whether a fresh process would open it otherwise, for lack of what this one has in memory."""
    if url.startswith("memory:") or (fsspec := sys.modules.get("fsspec")) is None:
        return url.startswith("memory:")
    protocol, configured = url.partition(":")[0], dict[str, Any]()
    fsspec.config.set_conf_files(fsspec.config.conf_dir, configured)
    fsspec.config.set_conf_env(configured)
    is_known = protocol in fsspec.available_protocols()
    return not is_known or bool(fsspec.config.conf.get(protocol) != configured.get(protocol))


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Each request mostly waits."""
    every = list(items)
    with contextlib.ExitStack() as threads:
        results: Iterator[_Result] = map(work, every)
        if every[1:]:
            with contextlib.suppress(RuntimeError):  # Python is shutting down.
                from concurrent.futures import ThreadPoolExecutor

                pool = threads.enter_context(ThreadPoolExecutor(_AT_ONCE, "runcast-mirror"))
                results = pool.map(work, every)
        return list(results)


@dataclass(frozen=True)
class Place:
    """A path in a store. Any thread may use it, and whatever fails raises an `OSError`."""

    url: str
    filesystem: Any
    path: str

    @classmethod
    def of(cls, url: str) -> Place:
        try:
            import fsspec

            filesystem, path = fsspec.core.url_to_fs(url)
        except (ImportError, ValueError) as error:
            raise RuncastError(
                redact_text(f"Cannot open {url} ({error}). ")
                + "Install fsspec and the store's own package, such as s3fs."
            ) from error
        return cls(re.sub(r"(?<=[^/:])/+$", "", url), filesystem, path)

    def __truediv__(self, name: str) -> Place:
        url, path = posixpath.join(self.url, name), posixpath.join(self.path, name)
        return replace(self, url=url, path=path)

    def entries(self) -> dict[str, int | None]:
        """Each file's size, and None for each folder. Empty if nothing is there."""
        with self._asking(), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            self.filesystem.invalidate_cache(self.path)
            found = {
                posixpath.basename(path): None if entry["type"] == "directory" else entry["size"]
                for entry in self.filesystem.ls(self.path, detail=True)
                if (path := entry["name"].rstrip("/")) != self.path.rstrip("/")
            }
            return {name: size for name, size in found.items() if not _UNSAFE_NAME.fullmatch(name)}
        return {}

    def files(self, below: str, depth: int = 16) -> dict[str, int]:
        """The size of each file in a subfolder, by its path from here."""
        found = {}
        for name, size in (self / below).entries().items():
            if size is not None:
                found[f"{below}/{name}"] = size
            elif depth:
                found.update(self.files(f"{below}/{name}", depth - 1))
        return found

    def read(self, start: int, stop: int) -> bytes:
        with self._asking():
            return bytes(self.filesystem.cat_file(self.path, start=start, end=stop))

    def write(self, content: bytes) -> None:
        with self._writing():
            self.filesystem.pipe_file(self.path, content)

    def upload(self, file: Path) -> None:
        with self._writing():
            self.filesystem.put_file(str(file), self.path)

    def download(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with self._asking(), self.filesystem.open(self.path) as source, replacing(file) as copy:
            shutil.copyfileobj(source, copy, _CHUNK_BYTES)

    def discard(self) -> None:
        """A store may allow no deleting, which costs only room."""
        with contextlib.suppress(OSError), self._asking():
            self.filesystem.rm_file(self.path)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._asking():
            # An object store needs no folders, and would make a bucket of a misspelt name.
            if not self.filesystem.async_impl:
                self.filesystem.makedirs(posixpath.dirname(self.path), exist_ok=True)
            yield

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            raise
        except Exception as error:  # Each store's library has errors of its own.
            raise ConnectionError(redact_text(describe(error))) from error
