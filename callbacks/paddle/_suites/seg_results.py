"""PaddleSeg's evaluation and prediction: scores, per-class results and masks."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from runcast.callbacks.paddle._config import lookup
from runcast.callbacks.paddle._suites.base import Call, Suite
from runcast.callbacks.paddle._suites.results import Results

# What each function of its `metrics` returns. A name with "class" has a value for each class.
_MEASURES = {
    "mean_iou": ("class IoU", "mIoU"),
    "class_measurement": ("Acc", "class precision", "class recall"),
    "dice": ("class Dice", "Dice"),
    "kappa": ("Kappa",),
    "auc_roc": ("Auc_roc",),
}
_NAME_FILES = ("labels.txt", "class_names.txt", "class_name.txt")


def watch(suite: Suite, core: ModuleType, report: Callable[[Results], None]) -> None:
    files: Iterator[str] = iter(())

    @contextlib.contextmanager
    def evaluating(call: Call) -> Iterator[None]:
        nonlocal files
        ranks = importlib.import_module("paddle.distributed").get_world_size()
        pairs = getattr(call.named()["eval_dataset"], "file_list", ())
        files = (pair[0] for pair in pairs[::ranks])  # Each batch is one image.
        with suite.gathering(report):
            yield

    def measured(names: tuple[str, ...], call: Call) -> None:
        if results := suite.results:
            for name, value in zip(names, call.result if names[1:] else [call.result], strict=True):
                if name.startswith("class "):
                    table = results.tables.setdefault("classes", {"class": classes(len(value))})
                    table[name.removeprefix("class ")] = np.ravel(value).tolist()
                else:
                    results.scores[name] = float(value)

    def classes(count: int) -> Any:
        return suite.classes if len(suite.classes) == count else list(range(count))

    def show(file: object, **masks: Any) -> None:
        if (results := suite.results) and results.room > 0 and isinstance(file, str):
            layers = {name: np.squeeze(np.array(mask)) for name, mask in masks.items()}
            if layers["prediction"].ndim == 2:  # With several labels a pixel, there are three.
                name, names = os.path.basename(file), suite.classes or None
                results.add_picture(file, name, masks=layers, classes=names)

    def compared(call: Call) -> None:
        if suite.results and suite.results.room > 0:
            show(next(files, None), prediction=call.named()["pred"], truth=call.named()["label"])

    def drawn(call: Call) -> None:
        show(call.named()["image"], prediction=call.named()["result"])

    patches = suite.patches
    metrics, drawing = (
        importlib.import_module(f"paddleseg.utils.{n}") for n in ("metrics", "visualize")
    )
    patches.around(core, "evaluate", evaluating, family="paddleseg.evaluate")
    patches.around(core, "predict", lambda _: suite.gathering(report), family="paddleseg.predict")
    patches.after(metrics, "calculate_area", compared)
    patches.after(drawing, "visualize", drawn)
    for function, names in _MEASURES.items():
        patches.after(metrics, function, functools.partial(measured, names))


def classes_in(config: Mapping[str, Any]) -> list[str]:
    """The suite knows only their number. Its tools leave their names beside the data."""
    dataset = config.get("val_dataset") or config.get("train_dataset")
    if root := lookup(dataset, "dataset_root"):
        count = lookup(dataset, "num_classes") or lookup(config, "model.num_classes")
        for file in _NAME_FILES:
            with contextlib.suppress(OSError, ValueError):
                names = Path(root, file).read_text("utf-8-sig").strip().splitlines()
                if len(names) == count:
                    return names
    return []
