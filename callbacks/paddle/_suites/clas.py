"""PaddleClas: its engine calls `logger.scaler` for each value, with or without a writer."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from runcast.callbacks.paddle._config import lookup
from runcast.callbacks.paddle._suites.base import Call, Suite, edit_config
from runcast.callbacks.paddle._suites.results import numbers_in, speed_in
from runcast.callbacks.paddle._suites.save_folder import save_at
from runcast.callbacks.paddle._suites.training import TrainingLog


def watch(suite: Suite, module: ModuleType) -> None:
    hooks, patches = _Hooks(suite), suite.patches
    logger, files = (importlib.import_module(f"ppcls.utils.{n}") for n in ("logger", "save_load"))
    suite.follow_weights()
    patches.after(logger, "scaler", suite.guarded(hooks.scalar))
    patches.after(files, "init_model", hooks.resumed)
    patches.after(files, "save_model", suite.guarded(hooks.saved))
    patches.around(module.Engine, "__init__", hooks.building, family="ppcls.Engine")
    suite.around_training(module.Engine, hooks.training)
    patches.after(logger, "info", suite.guarded(hooks.printed))
    patches.around(module.Engine, "eval", hooks.evaluating)
    patches.around(module.Engine, "infer", hooks.inferring)


class _Hooks:
    """Follows the engine that is training, on its thread."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._engine: Any = None
        self._epochs_done = 0
        self._has_begun = False

    @contextlib.contextmanager
    def building(self, call: Call) -> Iterator[None]:
        edit_config(config := call.named()["config"])
        name = lookup(config, "Global.pdx_model_name")
        self._suite.configure(config, name, lookup(config, "Arch.name"))
        self._suite.name_classes(_classes_in(config))
        yield

    @contextlib.contextmanager
    def training(self, call: Call) -> Iterator[None]:
        suite, engine = self._suite, call.args[0]
        if not suite.is_on:
            yield
            return
        self._engine, self._epochs_done, self._has_begun = engine, 0, False
        log = suite.new_log()
        log.watch_folder(engine.output_dir)
        with suite.muting(engine.output_dir), suite.training(log, engine.output_dir):
            yield

    def resumed(self, call: Call) -> None:
        self._epochs_done = (call.result or {}).get("epoch", 0)

    def scalar(self, call: Call) -> None:
        if log := self._log():
            given = call.named()
            # The engine counts evaluations in epochs, so its own step is of no use.
            log.log({given["name"]: given["value"]})

    def printed(self, call: Call) -> None:
        line, results = str(call.args[0]), self._suite.results
        if line.startswith("[Eval]") and results:
            results.scores |= numbers_in(line) if "[Avg]" in line else speed_in(line)
        elif line.startswith("[Train]") and (speed := speed_in(line)) and (log := self._log()):
            log.log({f"train_{name}": value for name, value in speed.items()})

    @contextlib.contextmanager
    def evaluating(self, call: Call) -> Iterator[None]:
        suite, engine = self._suite, call.args[0]
        self._log()
        is_averaged = engine.model is lookup(engine, "model_ema.module")
        is_shuffled = lookup(engine.config, "DataLoader.Eval.sampler.shuffle")
        files = iter(() if is_shuffled else lookup(engine, "eval_dataloader.dataset.images", ()))
        pairs = Counter[tuple[int, int]]()

        def look(metric: Any, inputs: Any, outputs: Any) -> None:
            with suite.patches.guarding("the predictions"):
                (logits, labels), results = inputs, suite.results
                if not (results and labels.shape[1:] == [1] and hasattr(logits, "argmax")):
                    return  # It has several labels for an image, or several outputs.
                for truth, found in np.c_[np.ravel(labels), np.ravel(logits.argmax(-1))].tolist():
                    pairs[truth, found] += 1
                    if results.room > 0 and isinstance(file := next(files, None), str):
                        text = f"{self._name(found)} (truth: {self._name(truth)})"
                        results.add_picture(file, f"{os.path.basename(file)}: {text}")

        report = functools.partial(suite.report, "eval_ema_" if is_averaged else "eval_")
        with suite.gathering(report), contextlib.ExitStack() as stack:
            if suite.results and engine.eval_mode == "classification" and engine.eval_metric_func:
                stack.callback(engine.eval_metric_func.register_forward_post_hook(look).remove)
            yield
            if suite.results and pairs:
                suite.results.tables["classes"] = self._table(pairs)

    @contextlib.contextmanager
    def inferring(self, call: Call) -> Iterator[None]:
        suite = self._suite
        with suite.gathering(functools.partial(suite.report, "")):
            yield
            for result in call.result or ():
                if suite.results and isinstance(result, dict) and (file := result.get("file_name")):
                    names = result.get("label_names") or result.get("class_ids", ())
                    best = (
                        f"{n} {s:.2f}"
                        for n, s in zip(names, result.get("scores", ()), strict=False)
                    )
                    suite.results.add_picture(file, f"{os.path.basename(file)}: {', '.join(best)}")

    def saved(self, call: Call) -> None:
        if log := self._log():
            log.find_saves()

    def _name(self, id: int) -> str:
        return self._suite.classes[id] if 0 <= id < len(self._suite.classes) else str(id)

    def _table(self, pairs: Counter[tuple[int, int]]) -> dict[str, Any]:
        """From how often each true class was taken for each other one."""
        true, found = Counter[int](), Counter[int]()
        for (truth, prediction), count in pairs.items():
            true[truth] += count
            found[prediction] += count
        ids = sorted(true)
        return {
            "class": list(map(self._name, ids)),
            "images": [true[id] for id in ids],
            "precision": [pairs[id, id] / found[id] if found[id] else None for id in ids],
            "recall": [pairs[id, id] / true[id] for id in ids],
        }

    def _log(self) -> TrainingLog | None:
        """At the engine's step. It begins late, as the engine loads its checkpoint in `train`."""
        engine, log = self._engine, self._suite.log
        if log and not self._has_begun:
            self._has_begun = True
            path, done = engine.config["Global"].get("checkpoints"), self._epochs_done
            log.begin(
                {}, resumed=save_at(path) if path else None, done=done * engine.iter_per_epoch
            )
            log.rank_by("eval_acc")
            folder = log.adapter.folder_for_saves(engine.output_dir, "**/*.pdparams")
            if folder != engine.output_dir:
                engine.output_dir = folder
                log.watch_folder(folder)
        if log:
            log.advance(engine.global_step)
        return log


def _classes_in(config: Any) -> list[str]:
    """A config for other data often still names ImageNet's list, so the count must fit."""
    delimiter = lookup(config, "Infer.PostProcess.delimiter", " ")
    with contextlib.suppress(OSError, ValueError, KeyError):
        text = Path(lookup(config, "Infer.PostProcess.class_id_map_file", "")).read_text("utf-8")
        names = {
            int(id): name
            for id, _, name in (line.partition(delimiter) for line in text.strip().splitlines())
        }
        if len(names) == lookup(config, "Arch.class_num"):
            return [names[id] for id in range(len(names))]
    return []
