"""Checkpoints as versions of one W&B model artifact per run, and other uploads by their names."""

from __future__ import annotations

import contextlib
import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from runcast.backend import Context, NotUploadedError
from runcast.events import Checkpoint, InputModel, Upload
from runcast.integrations._common import have_changed, recalled, record_of
from runcast.integrations.wandb import _limits, _private, _service
from runcast.integrations.wandb._server import Server, ServerError, Version, is_numbered

_REFERENCE_FILE = "runcast-reference.json"
_LIGHTNING_FILE = "model.ckpt"
_ABOUT_THE_ITEM = re.compile(
    r"\b413 (?:Request|Content|Payload)|error 413\b|already exists with type"
)
# After an upload that was this slow to fail, the next ones wait without being tried.
_SLOW_SECONDS = 3.0
_REST_SECONDS = 30.0


def model_names(given: str | None, run_id: str, state: Mapping[str, Any]) -> list[str]:
    """The name to use, and then the one that runcast 0.1 may have given."""
    name = given or f"model-{run_id}"
    names = list(dict.fromkeys([_limits.plain(name), _limits.without_digest(name)]))
    used = {collection_of(version) for version in state.get("versions", {}).values()}
    return names[-1:] if names[-1] in used else names


def recall(context: Context, server: Server, given: str | None, summary: Mapping[str, Any]) -> None:
    """The run was begun from another journal."""
    versions = server.models(model_names(given, server.id, context.state)[0])
    context.state.setdefault("versions", {}).update({v.id: v.name for v in versions})
    context.recall(
        summary,
        [
            recalled(v.id, v.number, v.metadata.get("step", 0), v.aliases, v.metadata)
            for v in versions
        ],
    )


def collection_of(version: str) -> str:
    return version.rpartition("/")[2].partition(":")[0]


def name_and_type(upload: Upload, model_name: str) -> tuple[str, str]:
    if isinstance(upload, Checkpoint):
        return model_name, "model"
    if isinstance(upload, InputModel):
        return _limits.plain(f"input-{upload.name}"), "input-model"
    # A name holds artifacts of one type.
    is_taken = _limits.plain(upload.name) == model_name
    return _limits.plain(f"{upload.name} files" if is_taken else upload.name), "files"


class Artifacts:
    """Owns the names of one run's stored uploads. Only the backend's thread uses it."""

    def __init__(
        self, context: Context, run: Any, server: Server | None, artifact_name: str | None
    ) -> None:
        self._context = context
        self._run = run
        self._server = server
        self._model_name = model_names(artifact_name, run.id, context.state)[0]
        self._versions: dict[str, str] = context.state.setdefault("versions", {})
        """The full name under which each upload is stored."""
        self._newest: dict[str, list[Any]] = context.state.setdefault("newest", {})
        """The position and W&B's id of each collection's newest upload."""
        self._surplus: list[str] = []
        self._listed: list[Version] | None = None
        self._failures: Counter[int] = Counter()
        self._rests_until, self._last_reason = 0.0, ""

    def log(self, upload: Upload) -> None:
        """Stores it, postpones it or gives it up."""
        if time.monotonic() < self._rests_until:
            self._context.postpone(upload, self._last_reason)
            return
        started = time.monotonic()
        try:
            if self._was_stored_unnoticed(upload):
                return
            artifact = self._artifact(upload)
        except (OSError, UnicodeError) as error:  # Another disk or locale may do.
            self._context.postpone(upload, str(error))
            return
        except (ValueError, TypeError) as error:
            self._context.give_up(upload, str(error))
            return
        try:
            self._store(upload, artifact)
        except Exception as error:  # The SDK raises many kinds, and gives the status only as text.
            self._last_reason = str(error) or type(error).__name__
            if _ABOUT_THE_ITEM.search(str(error)):
                self._context.give_up(upload, str(error))
                return
            self._context.postpone(upload, self._last_reason)
            self._failures[upload.position] += 1
            if time.monotonic() - started > _SLOW_SECONDS:
                self._rests_until = time.monotonic() + _REST_SECONDS

    def log_again(self, uploads: Iterable[Upload]) -> None:
        """Those that failed least come first, so that one bad upload holds back no other."""
        self._rests_until = 0.0
        for upload in sorted(uploads, key=lambda upload: self._failures[upload.position]):
            self.log(upload)

    def prune(self) -> None:
        """What cannot be deleted now is tried again after the next checkpoint, and at the end."""
        for id in [id for id in self._surplus if id in self._versions]:
            version = self._versions[id]
            try:
                # Checkpoints with the same bytes share a version.
                if list(self._versions.values()).count(version) == 1:
                    self._delete(version)
            except ServerError as error:
                message = f"an old checkpoint could not be deleted yet: {error}."
                self._context.notice(message, topic="prune")
                return
            del self._versions[id]

    def _was_stored_unnoticed(self, upload: Upload) -> bool:
        """By an earlier job, whose files and last notes may have gone with its machine."""
        is_earlier = upload.position < max(self._context.openings, default=(0, 0))[0]
        if (
            not (self._server and is_earlier and isinstance(upload, Checkpoint))
            or upload.id in self._versions
        ):
            return False
        if self._listed is None:
            self._listed = self._server.models(self._model_name)
        for version in (v for v in self._listed if v.name not in self._versions.values()):
            if [version.metadata.get(key) for key in ("step", "location")] == [
                upload.step,
                upload.location,
            ]:
                self._versions[upload.id] = version.name
                return True
        return False

    def _store(self, upload: Upload, artifact: Any) -> None:
        collection = name_and_type(upload, self._model_name)[0]
        with _service.headers_of(self._run.settings):
            self._run.log_artifact(artifact, aliases=list(map(_limits.alias, upload.aliases)))
        if self._server is None:
            if isinstance(upload, Checkpoint) and upload.keep:
                self._context.notice("keep= cannot delete checkpoints from an offline run.")
            return
        artifact.wait()
        self._versions[upload.id] = artifact.qualified_name
        position, newest = self._newest.get(collection, (0, ""))
        if position > upload.position:  # The SDK gives "latest" to whichever comes last.
            self._server.add_alias(newest, collection, "latest")
        else:
            self._newest[collection] = [upload.position, artifact.id]
        if isinstance(upload, Checkpoint):
            self._surplus = [*self._surplus, *(c.id for c in self._context.surplus(upload))]
            self._surplus = [id for id in dict.fromkeys(self._surplus) if id in self._versions]
            self.prune()

    def _artifact(self, upload: Upload) -> Any:
        import wandb

        name, kind = name_and_type(upload, self._model_name)
        metadata = {"step": upload.step, "location": upload.location, **upload.metadata}
        artifact = wandb.Artifact(name, type=kind, metadata=_limits.metadata(metadata))
        if files := self._context.upload_files(upload, keep=self._server is None):
            is_lightnings = list(files) == [_original_name(upload.metadata)]
            for name, path in files.items():
                # "mutable" has the SDK make a further copy, outside the run's folder.
                policy: Any = "immutable" if self._context.is_unchanging(path) else "mutable"
                shown = _LIGHTNING_FILE if is_lightnings else name
                artifact.add_file(str(path), name=shown, skip_cache=True, policy=policy)
            if have_changed(self._context, upload, files):
                return self._artifact(upload)
        else:
            with artifact.new_file(_REFERENCE_FILE) as file:
                json.dump(record_of(upload), file, indent=2)
        return artifact

    def _delete(self, version: str) -> None:
        """The name comes from the run's folder, so the server must say that it is this run's."""
        assert self._server
        found = collection_of(version) == self._model_name and self._server.artifact(version)
        if not found or (found.get("createdBy") or {}).get("name") != self._run.id:
            return
        # Someone may have given it an alias by hand, or linked it to a Registry.
        is_unnamed = all(is_numbered(entry["alias"]) for entry in found["aliases"])
        if is_unnamed and not self._server.is_linked(found["id"]):
            self._server.delete_artifact(found["id"])


def download(api: Any, project: str, names: list[str], alias: str, folder: Path) -> None:
    import wandb

    aliases = dict.fromkeys([_limits.alias(alias), _limits.without_digest(alias)])
    *likely, last = [f"{project}/{name}:{alias}" for name in names for alias in aliases]
    for name in likely:
        with contextlib.suppress(wandb.errors.CommError, ValueError):
            artifact = api.artifact(name, type="model")
            break
    else:
        artifact = api.artifact(last, type="model")
    if _REFERENCE_FILE in artifact.manifest.entries:
        raise NotUploadedError(artifact.metadata["location"])
    # In earlier releases the flag sticks, and the process's later downloads get this file's bytes.
    artifact.download(str(folder), skip_cache=_private.version() >= (0, 32))
    original = _original_name(artifact.metadata)
    if original and list(artifact.manifest.entries) == [_LIGHTNING_FILE]:
        (folder / _LIGHTNING_FILE).rename(folder / original)


def _original_name(metadata: Mapping[str, Any]) -> str:
    """Lightning's logger stores each checkpoint under one name, and keeps its own in this field."""
    name = metadata.get("original_filename")
    return Path(name).name if isinstance(name, str) and "score" in metadata else ""
