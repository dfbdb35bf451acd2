"""The SDK's service process, wandb-core, which all of a process's W&B runs share.

The variable WANDB_SERVICE names it, as `<version>-<pid of its Python process>-<address>`.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import logging
import multiprocessing
import os
import re
import socket
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runcast._hooks.exits import call_at_fork
from runcast._hooks.patches import Hook, Patches
from runcast.integrations.wandb import _adoption, _private

_VARIABLE = "WANDB_SERVICE"
_TOKEN = re.compile(r"\d+-(?P<pid>\d+)-(?:unix-(?P<path>.+)|tcp-localhost-(?P<port>\d+).*)")
_HISTORY_REFUSED = re.compile(
    r"filestream: fatal error: [^\"]*?(\d{3} [A-Za-z ]+?)(?: url=| path=|\"|:)|filestream: fatal"
)
_FILE = re.compile(r"Name: (media/.+?), Url")
_STATUS = re.compile(r"(?:status:?|upload:|error) (\d{3}\b[A-Za-z ]*)")
_LOGIN = ("base_url", "api_key", "identity_token_file")
ALL_FILES = "*"

busy: weakref.WeakSet[Any] = weakref.WeakSet()
"""The backends that have a run of their own, or are opening or closing one."""
told_to_stop: set[str] = set()
"""The ids of the runs for which the SDK has seen W&B's Stop button."""
_lock = threading.RLock()
_headers_lock = threading.Lock()
_failed_ids: set[str] = set()
_sdk: Any = None
_replaced_logins: dict[str, tuple[Any, dict[str, Any]]] = {}
"""For each server that only a run has named: the process's settings, and their login before it."""


def _forget_at_fork() -> None:
    global _lock, _headers_lock, _sdk
    busy.clear()
    _lock, _headers_lock, _sdk = threading.RLock(), threading.Lock(), None


call_at_fork(_forget_at_fork)


def set_up() -> Any:
    """`wandb.setup()`, with a service that is alive and will last as long as this process."""
    import wandb

    global _sdk
    with _lock:
        inherited = os.environ.pop(_VARIABLE) if _is_anothers(token()) else None
        try:
            _sdk = wandb.setup()
        finally:
            if inherited:  # It stays if the user's own call has connected to it already.
                os.environ.setdefault(_VARIABLE, inherited)
        if not is_alive(token()):
            _restart()
        # The hook that is registered last runs first.
        atexit.unregister(_skip_sdk_exit_hook)
        atexit.register(_skip_sdk_exit_hook)
        return _sdk


def own_settings() -> Any:
    """A copy of the process's. The SDK writes each run's server into them, and this undoes that."""
    with _lock:
        shared = set_up().settings
        return shared.model_copy(update=_replaced_login(shared))


def prepare_login(settings: Any) -> None:
    """Before a call that logs in with a run's settings, and so changes the process's."""
    with _lock:
        shared = set_up().settings
        if shared.base_url != settings.base_url:
            _restore_login(shared)
        if shared.base_url != settings.base_url:  # Still, so it is not the process's own server.
            _replaced_logins[settings.base_url] = (shared, shared.model_dump(include={*_LOGIN}))


def _replaced_login(shared: Any) -> dict[str, Any]:
    owner, login = _replaced_logins.get(shared.base_url, (None, {}))
    return login if owner is shared else {}


def _restore_login(shared: Any) -> None:
    for name, value in _replaced_login(shared).items():
        setattr(shared, name, value)


def token() -> str:
    return os.environ.get(_VARIABLE, "")


def is_alive(token: str) -> bool:
    if not (found := _TOKEN.fullmatch(token)):
        return True
    try:
        if found["path"]:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(5)
                probe.connect(found["path"])
        else:
            socket.create_connection(("127.0.0.1", int(found["port"])), 5).close()
    except OSError as error:
        return not isinstance(error, (ConnectionRefusedError, FileNotFoundError))
    return True


@contextlib.contextmanager
def headers_of(settings: Any) -> Iterator[None]:
    """The SDK makes some calls about artifacts with the process's headers, and not the run's."""
    shared, headers = _sdk and _sdk.settings, _private.find(_private.HEADERS, settings)
    if not (shared and headers and shared.base_url == settings.base_url):
        yield
        return
    with _headers_lock:
        before, shared.x_extra_http_headers = shared.x_extra_http_headers, headers
        try:
            yield
        finally:
            shared.x_extra_http_headers = before


def note_failed_start(id: str, is_in_use: bool) -> None:
    """A failed `wandb.init` leaves its id with the service, which then calls it "in use".

    Earlier releases hang if they are told to free it. 0.23 takes the id again once it has stopped
    retrying, and those before it need their service restarted.
    """
    if is_in_use and id not in _failed_ids:
        return  # It is another run's of this process.
    is_idle = len(busy) <= 1 and _adoption.users_run() is None
    is_earlier = not is_in_use and _private.version() < (0, 32)
    if is_earlier and not (is_idle and _private.version() < (0, 23)):
        _failed_ids.add(id)
        return
    _failed_ids.discard(id)
    with _lock, contextlib.suppress(Exception):  # The error to report is that of `init`.
        is_freed = not is_earlier and _private.call(_private.FREE_ID, _sdk, id)
        if is_idle and not is_freed:
            _restart()


def _is_anothers(token: str) -> bool:
    """A job's successor outlives the job's service. A worker of `multiprocessing` may share it."""
    found = _TOKEN.fullmatch(token)
    if not found or int(found["pid"]) == os.getpid():
        return False
    return multiprocessing.parent_process() is None or not is_alive(token)


def _restart() -> None:
    import wandb

    global _sdk
    settings = _sdk.settings  # With what the user gave to `wandb.setup` and `wandb.login`.
    _restore_login(settings)
    with contextlib.suppress(Exception, SystemExit):  # It exits with a killed service's code.
        wandb.teardown()
    os.environ.pop(_VARIABLE, None)
    _sdk = wandb.setup(settings)


def _skip_sdk_exit_hook() -> None:
    """The SDK's hook waits without end for every open run, and runcast has waited already."""
    if busy and _adoption.users_run() is None:
        _private.call(_private.CANCEL_EXIT, _sdk)  # The SDK's service ends with this process.


class _Quieting(logging.Handler):
    """Comes before the SDK's handlers, which print a traceback for each line on a full disk.

    They are added and used within `wandb.init`. Any thread may log.
    """

    def handle(self, record: logging.LogRecord) -> bool:
        for handler in logging.getLogger("wandb").handlers:
            if isinstance(handler, logging.FileHandler) and _is_of_session(handler.baseFilename):
                close = functools.partial(_close_quietly, handler)
                vars(handler).update(handleError=lambda record: None, close=close)
        return False


def _is_of_session(file: str) -> bool:
    return "run-" in file and file.endswith(f"{os.sep}logs{os.sep}debug.log")


def _close_quietly(handler: logging.FileHandler) -> None:
    with contextlib.suppress(OSError):  # The SDK's `finish` would raise it.
        type(handler).close(handler)


def _quiet_logs(patches: Patches) -> None:
    logger, handler = logging.getLogger("wandb"), _Quieting()
    logger.addHandler(handler)
    patches.undoing.append(lambda: logger.removeHandler(handler))


quiet_logs = Hook(_quiet_logs)


def check_staging() -> None:
    """Raises OSError unless the SDK can write where it copies an artifact's files."""
    from wandb import env

    folder = Path(env.get_data_dir(), "artifacts", "staging")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b" ")
    except OSError as error:
        raise OSError(f"{error}; set WANDB_DATA_DIR to a folder that can be written") from error


class SdkLog:
    """Reads one session's log, where alone the service tells of some failures.

    Nothing counts as stored for what it says. It only saves the wait for the server's word.
    """

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._read = 0
        self._refusal: str | None = None
        self._failed_files: dict[str, str] = {}

    def refusal(self) -> str | None:
        """Why the SDK has stopped sending this session's history for good, if it has."""
        self._catch_up()
        return self._refusal

    def take_failed_files(self) -> dict[str, str]:
        """The media files that the SDK has stopped trying since the last call, with the reasons."""
        self._catch_up()
        failed, self._failed_files = self._failed_files, {}
        return failed

    def _catch_up(self) -> None:
        with contextlib.suppress(OSError), self._path.open("rb") as log:
            log.seek(self._read)
            for line in (line for line in log if line.endswith(b"\n")):
                self._read += len(line)
                if b'"ERROR' in line:
                    self._note(line.decode(errors="replace"))

    def _note(self, line: str) -> None:
        if found := _HISTORY_REFUSED.search(line):
            self._refusal = self._refusal or found[1] or "no reason given"
        elif (found := _FILE.search(line)) or "CreateRunFiles returned error" in line:
            status = _STATUS.search(line)
            reason = status[1].strip() if status else "the file store did not take it"
            self._failed_files[found[1] if found else ALL_FILES] = reason
