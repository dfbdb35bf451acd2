"""A checkpoint is recorded only when that very save is complete, and with its own step."""

import errno
import io
import os
import threading
import time
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import Callback, ModelCheckpoint
from lightning.pytorch.plugins.io import AsyncCheckpointIO, TorchCheckpointIO

import runcast
from runcast.backend import Backend
from runcast.callbacks.lightning import ResumeRun, RunLogger
from runcast.events import Checkpoint
from support import lit
from support.slow_copies import slow_copies

SAVE_SECONDS = 0.1


class Store(Backend):
    """Notes each checkpoint's label, and the step in each of the files that it is given."""

    name = "store"
    uploads_checkpoints = True

    def __init__(self):
        self.steps = []

    def open(self, context):
        self._context = context

    def write(self, batch):
        for event in (event for event in batch if isinstance(event, Checkpoint)):
            files = self._context.upload_files(event).values()
            self.steps.append((event.step, *(torch.load(file)["global_step"] for file in files)))


class Slow(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        time.sleep(SAVE_SECONDS)
        super().save_checkpoint(checkpoint, path)


class Sharded(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        for shard in "ab":
            super().save_checkpoint(checkpoint, Path(path, shard))
            time.sleep(SAVE_SECONDS / 2)


class InPlace(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        torch.save(checkpoint, content := io.BytesIO())
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb", buffering=0) as file:
            file.write(content.getvalue()[:100])
            time.sleep(SAVE_SECONDS)
            file.write(content.getvalue()[100:])


class OwnThread(TorchCheckpointIO):
    """Writes in the background, and gives no sign of when it is done."""

    def __init__(self, inner):
        self._inner, self._thread = inner, None

    def save_checkpoint(self, checkpoint, path, storage_options=None):
        self.teardown()
        self._thread = threading.Timer(0.02, self._inner.save_checkpoint, (checkpoint, path))
        self._thread.start()

    def teardown(self):
        if self._thread:
            self._thread.join()


def uploads(plugin, log_model="all", **saving):
    logger = RunLogger(store := Store(), log_model=log_model)
    trainer = lit.trainer(
        logger,
        max_epochs=3,
        limit_train_batches=1,
        plugins=[plugin],
        callbacks=[ModelCheckpoint(**saving)],
    )
    trainer.fit(lit.Model())
    logger.run.finish()
    return store.steps


@pytest.mark.parametrize("inner", [Slow, InPlace])
@pytest.mark.parametrize("saving", [{"filename": "best"}, {"save_last": True}, {}], ids=str)
def test_each_asynchronous_save_is_uploaded_with_its_own_bytes(inner, saving):
    copies = 2 if "save_last" in saving else 1
    expected = [(step, step) for step in (1, 2, 3) for _ in range(copies)]
    assert uploads(AsyncCheckpointIO(inner()), **saving) == expected


def test_the_last_asynchronous_save_is_the_one_that_is_held_back():
    assert uploads(AsyncCheckpointIO(Slow()), log_model=True, filename="best") == [(3, 3)]


@pytest.mark.parametrize("wrap", [lambda inner: inner, AsyncCheckpointIO], ids=["sync", "async"])
def test_a_folder_is_uploaded_whole(wrap):
    assert uploads(wrap(Sharded()), filename="best") == [(step,) * 3 for step in (1, 2, 3)]


def test_another_plugins_files_are_taken_once_they_are_whole():
    assert uploads(OwnThread(InPlace()), save_top_k=-1) == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize(("inner", "last"), [(Slow, (3, 3)), (Sharded, (3, 3, 3))])
def test_what_another_plugin_replaces_unseen_is_left_out_with_a_warning(inner, last):
    with pytest.warns(runcast.RuncastWarning, match="never saw it complete"):
        steps = uploads(OwnThread(inner()), filename="best")
    assert steps[-1] == last
    assert all(len(set(labels)) == 1 for labels in steps)


def test_a_save_that_failed_does_not_pass_off_the_one_before():
    class FullDisk(TorchCheckpointIO):
        def save_checkpoint(self, checkpoint, path, storage_options=None):
            if checkpoint["global_step"] == 3:
                time.sleep(SAVE_SECONDS)
                raise OSError("planned")
            super().save_checkpoint(checkpoint, path)

    with pytest.raises(OSError, match="planned"), pytest.warns(runcast.RuncastWarning):
        uploads(AsyncCheckpointIO(FullDisk()), filename="best")
    [data] = runcast.read_runs()
    assert [checkpoint.step for checkpoint in data.checkpoints] == [1, 2]


def test_the_best_from_before_a_resume_has_its_own_step_whatever_its_name():
    for epochs, log_model in ((3, False), (4, True)):
        saving = ModelCheckpoint(filename="best", monitor="score", save_last=True)
        logger = RunLogger(store := Store(), log_model=log_model)
        trainer = lit.trainer(logger, max_epochs=epochs, callbacks=[ResumeRun(), saving])
        last = next(Path().rglob("last.ckpt"), None)
        trainer.fit(lit.Model(), lit.loader(), lit.loader(), ckpt_path=last)
        logger.run.finish("interrupted")
    assert store.steps[0] == (8, 8)


def test_a_callback_that_slims_the_last_checkpoint_waits_for_its_copy(monkeypatch):
    class Slim(Callback):
        def on_train_end(self, trainer, module):
            torch.save({"global_step": -1}, trainer.checkpoint_callback.best_model_path)

    copied, save = slow_copies(monkeypatch, lambda: time.sleep(3 * SAVE_SECONDS)), torch.save
    logger = RunLogger([store := Store()], log_model="all")
    callbacks = [Slim(), ModelCheckpoint("saves")]
    lit.trainer(logger, callbacks=callbacks, max_epochs=1).fit(lit.Model(), lit.loader())
    logger.run.finish()
    assert (store.steps, len(copied), torch.save) == ([(4, 4)], 1, save)


@pytest.mark.parametrize(("plugin", "late"), [(TorchCheckpointIO, 3), (InPlace, 0)])
def test_a_save_waits_for_the_copy_of_the_file_that_it_overwrites(plugin, late, monkeypatch):
    def across_disks(source, target, rename=os.rename):
        """As when the temporary folder is on another disk: Lightning writes into the old file."""
        if str(target).endswith(".ckpt"):
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        rename(source, target)

    monkeypatch.setattr(os, "rename", across_disks)
    copied = slow_copies(monkeypatch, lambda: time.sleep(3 * SAVE_SECONDS))
    logger = RunLogger([store := Store()], log_model="all")
    saves = ModelCheckpoint("saves", "model", enable_version_counter=False, save_weights_only=True)
    lit.trainer(logger, callbacks=[saves], plugins=[plugin()], max_epochs=3).fit(
        lit.Model(), lit.loader()
    )
    Path("saves/model.ckpt").write_text("the script's own")
    logger.run.finish()
    assert (store.steps, len(copied)) == ([(4, 4), (8, 8), (12, 12)], late)
