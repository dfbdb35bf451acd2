"""PaddleOCR's evaluation and inference: scores, texts and boxes. Also its training's speed."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from runcast.callbacks.paddle._suites.base import Call, Suite
from runcast.callbacks.paddle._suites.results import Results, speed_in

_NEXT_FILE = "infer_img: "


def watch(suite: Suite, program: ModuleType) -> None:
    patches, hooks, logger = suite.patches, _Hooks(suite), logging.getLogger("ppocr")
    patches.around(program, "eval", hooks.evaluating, family="ppocr.eval")
    patches.on_import(
        "ppocr.postprocess", lambda m: patches.after(m, "build_post_process", hooks.built)
    )
    logger.addFilter(hooks.printed)
    patches.undoing.append(lambda: logger.removeFilter(hooks.printed))


class _Hooks:
    """They run on the script's own thread."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._file: str | None = None
        self._inferred = Results()
        """An inference script is one loop, with no function around it."""

    def printed(self, record: logging.LogRecord) -> bool:
        suite, line = self._suite, str(record.msg)
        with suite.patches.guarding("PaddleOCR's speed"):
            if line.startswith(_NEXT_FILE):
                self._file = line.removeprefix(_NEXT_FILE)
            elif line.startswith("epoch: [") and suite.log and suite.is_on:
                suite.log.log({"TRAIN": speed_in(line)})
        return True

    def built(self, call: Call) -> None:
        suite, decoder = self._suite, call.result
        suite.name_classes(
            getattr(decoder, "label_list", None) or getattr(decoder, "character", ())
        )
        if suite.job == "inference" and suite.is_on and decoder is not None:
            owner = next(kind for kind in type(decoder).__mro__ if "__call__" in vars(kind))
            suite.patches.after(owner, "__call__", self._decoded, family="ppocr.decode")
            suite.capture.before_end.append(self._report)

    @contextlib.contextmanager
    def evaluating(self, call: Call) -> Iterator[None]:
        suite = self._suite
        with suite.gathering(functools.partial(suite.report, "EVAL/")):
            if suite.results and suite.results.room > 0:
                call.replace("eval_class", _Metric(suite, call.named()["eval_class"]))
            yield
            if suite.results and not suite.log:
                suite.results.scores |= call.result

    def _decoded(self, call: Call) -> None:
        file, self._file, found = self._file, None, _of_one_model(call.result)
        if file and self._inferred.room > 0:
            if _is_text(found):
                self._inferred.add_picture(file, f"{os.path.basename(file)}: {_read(found[0])}")
            elif _is_boxes(found):
                boxes = {"prediction": {"boxes": _polygons(found[0]["points"])}}
                self._inferred.add_picture(file, os.path.basename(file), boxes=boxes)

    def _report(self) -> None:
        inferred, self._inferred = self._inferred, Results()
        self._suite.report("", inferred)


class _Metric:
    """Stands in for the metric during an evaluation, which gives it each batch and its result."""

    def __init__(self, suite: Suite, own: Any) -> None:
        self._suite, self._own = suite, own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def __call__(self, found: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if (results := self._suite.results) and results.room > 0:
            with self._suite.patches.guarding("the predictions"):
                _add_pictures(results, _of_one_model(found), batch)
        return self._own(found, batch, *args, **kwargs)


def _add_pictures(results: Results, found: Any, batch: Any) -> None:
    """Of the model's input, since a data set such as LMDB has no files."""
    if isinstance(found, tuple) and len(found) == 2 and all(map(_is_text, found)):
        for image, read, truth, _ in zip(batch[0], *found, range(results.room), strict=False):
            results.add_picture(_picture(image), f"{_read(read)} (truth: {truth[0]})")
    elif _is_boxes(found):
        image, (height, width) = batch[0][0], batch[1][0][:2]
        scale = (image.shape[2] / width, image.shape[1] / height)
        layers = {"prediction": found[0]["points"], "truth": batch[2][0]}
        boxes = {name: _polygons(points) * scale for name, points in layers.items()}
        results.add_picture(_picture(image), None, boxes=boxes)


def _of_one_model(found: Any) -> Any:
    """Distillation gives the results of several."""
    if isinstance(found, Mapping) and found:
        return found.get("Student", next(iter(found.values())))
    return found


def _is_text(found: Any) -> bool:
    first = found[0] if isinstance(found, list) and found else None
    return isinstance(first, (tuple, list)) and len(first) > 1 and isinstance(first[0], str)


def _is_boxes(found: Any) -> bool:
    first = found[0] if isinstance(found, list) and found else None
    return isinstance(first, Mapping) and "points" in first


def _read(text_and_score: Any) -> str:
    return f"{text_and_score[0]} {np.mean(text_and_score[1]):.2f}"


def _polygons(points: Any) -> Any:
    """Curved text has outlines of several lengths. The shorter ones repeat their last point."""
    outlines = [np.reshape(one, (-1, 2)) for one in points]
    most = max(map(len, outlines), default=4)
    padded = [np.pad(one, ((0, most - len(one)), (0, 0)), "edge") for one in outlines]
    return np.reshape(padded, (-1, most, 2)).astype(float)


def _picture(image: Any) -> Any:
    """From normalised planes of blue, green and red."""
    low, high = image.min(), image.max()
    return ((image[::-1] - low) * (255 / ((high - low) or 1))).astype(np.uint8).transpose(1, 2, 0)
