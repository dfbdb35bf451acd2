"""What W&B accepts, and names that keep within it.

A name that fits stays as it is. Any other ends in a digest of the whole name, so two never merge.
Paths in the comments are those of the SDK's repository, github.com/wandb/wandb.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from runcast.events import Point, Scalars

# runcast's own keys.
# W&B drops a row whose own step is lower than the last one's. A custom axis takes any order.
STEP_KEY = "trainer/global_step"
RECEIPT_KEY = "_runcast"
STATUS_KEY = "runcast/status"
ERROR_KEY = "runcast/error"

# wandb/sdk/wandb_settings.py
PROJECT_LENGTH = 128
TAG_LENGTH = 64
# The docs of `wandb.init`.
ID_LENGTH = 64
# The server's answers, such as "128 limit exceeded for GroupName".
GROUP_LENGTH = 128
JOB_TYPE_LENGTH = 64
# wandb/sdk/artifacts/_validators.py
ARTIFACT_NAME_LENGTH = 128
METADATA_KEYS = 100
# The server answers "run config cannot exceed 15 MB", and the SDK adds entries of its own.
CONFIG_BYTES = 14_500_000
# core/internal/filestream/filestream.go. The SDK skips a longer row, and adds a few fields to ours.
ROW_BYTES = (10 << 20) - (101 << 10)
# Tables (10,000 rows) and histograms (512 bins) are cut by the core for every tracker.

_FILE_KEY_LENGTH = 100
_OVERLAY_KEY_BYTES = 180
_DIGEST_LENGTH = 10
_NOT_IN_NAME = re.compile(r"[^\w.-]", re.ASCII)
_NOT_IN_PATH = re.compile(r'[\x00-\x1f<>:"\\|?*%#]|(?<![^/])(?:\.+(?![^/])|/)|/$')


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else _with_digest(text, text, length)


def tags(given: Iterable[str]) -> list[str]:
    return [shortened(tag, TAG_LENGTH) for tag in dict.fromkeys(given) if tag]


def plain(name: str, length: int = ARTIFACT_NAME_LENGTH) -> str:
    """For an artifact, an alias or a file: ASCII letters, digits and `_.-`."""
    cleaned = _NOT_IN_NAME.sub("_", name)
    return (
        name if name == cleaned and 0 < len(name) <= length else _with_digest(cleaned, name, length)
    )


def alias(name: str) -> str:
    """W&B numbers the versions v0, v1 and so on."""
    is_version = re.fullmatch(r"v\d+", name)
    return _with_digest(name, name, ARTIFACT_NAME_LENGTH) if is_version else plain(name)


def without_digest(name: str) -> str:
    """The name that runcast 0.1 gave an artifact or an alias, which is still looked for."""
    return _NOT_IN_NAME.sub("_", name)[:ARTIFACT_NAME_LENGTH] or "_"


def project(name: str) -> str:
    """It has no digest, since people look for a project by name and runs have ids of their own."""
    return re.sub(r"[/\\#?%:,]", "-", name)[:PROJECT_LENGTH]


def run_id(id: str) -> str:
    is_valid = id == id.strip() and not re.search(r"[:;,#?/\\']", id)
    return shortened(id, ID_LENGTH) if is_valid else plain(id, ID_LENGTH)


def series_key(kind: type[Point], key: str) -> str:
    """`define_metric` reads `*` as a pattern, and the key of media becomes part of a path."""
    return key.replace("*", "_") if kind is Scalars else _NOT_IN_PATH.sub("_", key)


def file_key(key: str) -> str:
    """The start of a media file's name, which must be the same under every locale."""
    return plain(key, _FILE_KEY_LENGTH)


def overlay_key(key: str) -> str:
    """W&B finds an image's class names under the key that its files were given, so that stays."""
    with contextlib.suppress(UnicodeError):
        if len(os.fsencode(key)) <= _OVERLAY_KEY_BYTES:
            return key
    return file_key(key)


def table_key(key: str, id: str) -> str:
    """The SDK names a table's artifact `run-<id>-<key>`, and may add 7 characters."""
    room = ARTIFACT_NAME_LENGTH - len(f"run-{id}-") - 7
    return key if key.isascii() and len(key) <= room else plain(key, room)


def metadata(values: Mapping[str, Any]) -> dict[str, Any]:
    if len(values) <= METADATA_KEYS:
        return dict(values)
    items = list(values.items())
    return {**dict(items[: METADATA_KEYS - 1]), "runcast/more": dict(items[METADATA_KEYS - 1 :])}


def _with_digest(start: str, whole: str, length: int) -> str:
    digest = hashlib.sha256(whole.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_LENGTH]
    return f"{start[: max(0, length - _DIGEST_LENGTH - 1)]}-{digest}"
