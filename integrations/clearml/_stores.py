"""The file server, buckets and folders that files go to, through the SDK's drivers."""

from __future__ import annotations

import contextlib
import functools
import logging
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from runcast.integrations.clearml._api import TRUST_IT, RefusedError, StoreError, is_untrusted
from runcast.integrations.clearml._sdk import PROGRESS, STORAGE, setting
from runcast.integrations.clearml._target import default_output_uri

_PATIENCE_SECONDS = 2.0
_uploads: dict[int, str] = {}
"""The file that each of our threads is sending."""


class Store:
    """Owns the record of one store's failures. Only the backend's thread uses it.

    The curves wait while an upload fails, so a store that fails slowly gets a tenth of the time.
    """

    def __init__(self, root: str) -> None:
        self.root = root.rstrip("/")
        self._failed: set[str] = set()
        """The keys that have failed since the last success."""
        self._lost_seconds = self._paused_until = 0.0
        self._reason = ""

    def upload(self, file: Path, key: str) -> str:
        if (started := time.monotonic()) < self._paused_until:
            raise StoreError(self._reason)
        try:
            url = self._upload(file, f"{self.root}/{key}")
        except StoreError as error:
            self._failed.add(key)
            self._lost_seconds += time.monotonic() - started
            # While only one file has failed, the fault may lie with that file.
            if len(self._failed) > 1 and self._lost_seconds > _PATIENCE_SECONDS:
                self._paused_until = time.monotonic() + 9 * self._lost_seconds
                self._lost_seconds, self._reason = 0.0, str(error)
            raise
        self._failed.clear()
        self._lost_seconds = 0.0
        return url

    def resume(self) -> None:
        self._paused_until = 0.0

    def _upload(self, file: Path, url: str) -> str:
        from clearml import StorageManager

        try:
            with quietly(file):
                if url.startswith("http"):
                    # The SDK keeps a helper for each thread. Its own would retry for 15 seconds.
                    with contextlib.suppress(AttributeError, TypeError):
                        STORAGE.find().get(url, retries=1)
                stored = StorageManager.upload_file(str(file), url, retries=1)
        except Exception as error:  # Each storage driver has errors of its own.
            if is_untrusted(error):
                message = f"the certificate of {self.root} is not trusted. {TRUST_IT}"
                raise StoreError(message) from error
            # Without the file's own URL, so that one fault gives all files one reason.
            cause = str(error).partition("\n")[0].replace(url, self.root)
            cause = cause.replace(url.removeprefix(f"{self.root}/"), "")
            message = f"the upload to {self.root} failed: {type(error).__name__}: {cause}"
            # The SDK gives the status only as text. Only 413 is known to be about the file.
            raise (RefusedError if " (413): " in cause else StoreError)(message) from error
        if not stored:
            raise StoreError(f"the upload to {self.root} failed, and the SDK gave no reason")
        return str(stored)


def exists(url: str) -> bool:
    """Raises if the file server does not answer. A bucket that does not gives False."""
    from clearml import StorageManager
    from clearml.backend_api import Session

    if StorageManager.exists_file(url):
        return True
    server = Session.get_files_server_host().rstrip("/")
    if url.startswith(server) and not StorageManager.exists_file(server):
        raise StoreError(f"the file server {server} does not answer")
    return False


def download(url: str, file: Path) -> None:
    from clearml import StorageManager

    # `StorageManager` downloads only through a cache, which doubles the file.
    if (storage := STORAGE.find()) and (helper := storage.get(url)):
        helper.download_to_file(url, str(file), overwrite_existing=True, direct_access=False)
    elif copy := StorageManager.get_local_copy(url, extract_archive=False):
        shutil.copyfile(copy, file)
    if not file.is_file():
        raise ConnectionError(f"the download of {url} failed")


def delete(url: str) -> None:
    """`StorageManager` cannot delete."""
    if (storage := STORAGE.find()) is None:
        return
    try:
        storage.get(url).delete(url)
    except Exception as error:
        raise StoreError(f"{url} cannot be deleted: {error}") from error


@contextlib.contextmanager
def quietly(file: Path) -> Iterator[None]:
    """No progress bar and no line for each failure. The exception says why it failed."""
    _listen_in()
    _uploads[threading.get_ident()] = str(file)
    try:
        yield
    finally:
        del _uploads[threading.get_ident()]


@functools.cache
def _listen_in() -> None:
    logging.getLogger("clearml.storage").addFilter(lambda record: record.thread not in _uploads)
    # The SDK has urllib3 warn of the retries of any session.
    logging.getLogger("urllib3.connectionpool").addFilter(
        lambda record: record.thread not in _uploads
    )
    if (report := PROGRESS.find()) is None:
        return
    from clearml.storage.callbacks import UploadProgressReport

    def report_unless_ours(self: Any, *figures: Any, **named: Any) -> None:
        # By the file too, since a bucket's driver reports from threads of its own.
        is_our_file = getattr(self, "_filename", None) in list(_uploads.values())
        if not (is_our_file or threading.get_ident() in _uploads):
            report(self, *figures, **named)

    UploadProgressReport._report = report_unless_ours


def is_own_store(place: str) -> bool:
    if ".." in unquote(place).replace("\\", "/").split("/"):
        return False
    return any(_as_prefix(place).startswith(_as_prefix(own)) for own in _own_stores())


def _as_prefix(place: str) -> str:
    return f"{place.removeprefix('file://').rstrip('/')}/"


def _own_stores() -> Iterator[str]:
    """A key for all of S3 or Google's storage names no bucket, and would work with anyone's."""
    from clearml.backend_api import Session

    if default := default_output_uri(setting):
        yield default
    with contextlib.suppress(ValueError):  # It is not set, and the SDK cannot guess it.
        yield Session.get_files_server_host()
    for entry in setting("sdk.aws.s3.credentials") or ():
        if parts := [entry[field] for field in ("host", "bucket") if entry.get(field, None)]:
            yield f"s3://{'/'.join(parts)}"
    for entry in setting("sdk.google.storage.credentials") or ():
        if bucket := entry.get("bucket", None):
            yield f"gs://{bucket}/{entry.get('subdir', None) or ''}"
    for entry in setting("sdk.azure.storage.containers") or ():
        if account := entry.get("account_name", None):
            container = entry.get("container_name", None) or ""
            yield f"azure://{account}.blob.core.windows.net/{container}"
