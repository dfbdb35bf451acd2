"""The file server, buckets and folders that files go to, through the SDK's drivers."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from runcast._hooks.patches import Hook, Patches
from runcast.integrations.clearml._api import TRUST_IT, RefusedError, StoreError, is_untrusted
from runcast.integrations.clearml._sdk import PROGRESS, STORAGE, setting

_PATIENCE_SECONDS = 2.0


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

        _quiet.hold(sending := _Sending(threading.get_ident(), str(file)))
        try:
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
        finally:
            _quiet.release(sending)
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
    try:
        helper = STORAGE.find().get(url)
        helper.download_to_file(url, str(file), overwrite_existing=True, direct_access=False)
    except (AttributeError, TypeError):  # This release has no such helper.
        if copy := StorageManager.get_local_copy(url, extract_archive=False):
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


def default_output_uri(setting: Callable[[str], Any]) -> str | None:
    default = os.environ.get("CLEARML_DEFAULT_OUTPUT_URI")
    default = default or setting("sdk.development.default_output_uri")
    return default if isinstance(default, str) and "/" in default else None


def configured_store() -> str | None:
    """Where the SDK is set up to put models. With no set-up it would name ClearML's own service."""
    from clearml.backend_api import Session

    is_set_up = Session.get_api_server_host() != Session.default_host
    return default_output_uri(setting) or (_files_server() if is_set_up else None)


def is_own_store(place: str) -> bool:
    """Whether the SDK's settings of this user name it. It is not contacted."""
    if ".." in unquote(place).replace("\\", "/").split("/"):
        return False
    return any(_as_prefix(place).startswith(_as_prefix(own)) for own in _own_stores())


def _as_prefix(place: str) -> str:
    return f"{place.removeprefix('file://').rstrip('/')}/"


def _own_stores() -> Iterator[str]:
    """A key for all of S3 or Google's storage names no bucket, and would work with anyone's."""
    yield from filter(None, (default_output_uri(setting), _files_server()))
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


def _files_server() -> str | None:
    from clearml.backend_api import Session

    try:
        return str(Session.get_files_server_host())
    except ValueError:  # It is not set, and the SDK cannot guess it from the API's address.
        return None


@dataclass(frozen=True)
class _Sending:
    """One of our uploads, while it lasts."""

    thread: int
    file: str


def _silence(patches: Patches) -> None:
    """No progress bar and no line for each failure of our uploads, which nobody waits for.

    The SDK's own switches are process-wide, and would silence the user's uploads too.
    """

    def is_theirs(thread: int | None, file: object = None) -> bool:
        return not any(thread == ours.thread or file == ours.file for ours in _quiet.holders)

    def is_shown(record: logging.LogRecord) -> bool:
        return is_theirs(record.thread)

    def report_unless_ours(self: Any, *figures: Any, **named: Any) -> None:
        # By the file too, since a bucket's driver reports from threads of its own.
        if is_theirs(threading.get_ident(), getattr(self, "_filename", None)):
            report(self, *figures, **named)

    # The SDK has urllib3 warn of the retries of any session.
    for logger in map(logging.getLogger, ("clearml.storage", "urllib3.connectionpool")):
        logger.addFilter(is_shown)
        patches.undoing.append(functools.partial(logger.removeFilter, is_shown))
    if report := PROGRESS.find():
        PROGRESS.replace(patches, report_unless_ours)


_quiet = Hook(_silence)
