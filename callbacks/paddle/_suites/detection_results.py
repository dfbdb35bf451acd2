"""PaddleDetection's evaluation and inference: scores, per-class results and boxes."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from runcast.callbacks.paddle._suites.base import Call, Suite
from runcast.callbacks.paddle._suites.detection_callback import classes_of, scores_of, speed_of
from runcast.callbacks.paddle._suites.results import Results

_THRESHOLD = 0.5
"""The suite's default for the boxes that it draws."""


def watch(suite: Suite, engine: ModuleType) -> None:
    patches, hooks = suite.patches, _Hooks(suite)
    for name in ("_eval_with_loader", "predict"):
        patches.around(engine.Trainer, name, functools.partial(hooks.predicting, has_boxes=True))
    patches.around(engine.Trainer, "_eval_with_loader_slice", hooks.predicting)
    patches.after(engine.callbacks.LogPrinter, "on_epoch_end", hooks.evaluated)
    categories = importlib.import_module("ppdet.data.source.category")
    patches.after(categories, "get_categories", hooks.named)
    patches.after(
        importlib.import_module("ppdet.metrics.map_utils").DetectionMAP, "accumulate", hooks.voc
    )
    patches.on_import(
        "pycocotools.cocoeval", lambda m: patches.after(m.COCOeval, "summarize", hooks.coco)
    )


class _Hooks:
    """Follows one pass over the images at a time, on its thread."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._stop_looking: Any = None
        self._shown: list[int] = []
        """The id of each picture's image."""

    @contextlib.contextmanager
    def predicting(self, call: Call, has_boxes: bool = False) -> Iterator[None]:
        suite, given = self._suite, call.named()
        trainer, self._shown = given["self"], []
        dataset = given["loader"].dataset if "loader" in given else trainer.dataset
        threshold = given.get("draw_threshold", trainer.cfg.get("draw_threshold", _THRESHOLD))

        def look(model: Any, inputs: Any, outputs: Any) -> None:
            with suite.patches.guarding("the predictions"):
                is_detector = isinstance(outputs, Mapping) and "bbox" in outputs
                if is_detector and (results := suite.results) and results.room > 0:
                    self._add_boxes(results, dataset, inputs[0], outputs, threshold)

        with (
            suite.gathering(functools.partial(suite.report, "eval/")),
            contextlib.ExitStack() as stack,
        ):
            if has_boxes and suite.results and suite.results.room > 0:
                self._stop_looking = stack.close
                stack.callback(trainer.model.register_forward_post_hook(look).remove)
            yield

    def evaluated(self, call: Call) -> None:
        printer, status = call.args
        if self._stop_looking:
            self._stop_looking()  # The next callback may copy and export the model.
        if (results := self._suite.results) and not self._suite.log:
            results.scores |= speed_of(status)
            for metric in printer.model._metrics:
                results.scores |= scores_of(metric.get_results())

    def named(self, call: Call) -> None:
        ids, names = call.result
        if ids:
            self._suite.name_classes(names[ids[index]] for index in sorted(ids))

    def coco(self, call: Call) -> None:
        evaluation, results = call.args[0], self._suite.results
        if not (results and evaluation.params.useCats):
            return
        truth, ids = evaluation.cocoGt, evaluation.params.catIds
        # Its axes are the overlap, the recall, the class, the size and the most detections.
        precisions = np.moveaxis(evaluation.eval["precision"][..., 0, -1], 2, 0)
        kind = evaluation.params.iouType.replace("segm", "mask").removesuffix("s")
        results.tables[f"{kind}-classes"] = {
            "class": [truth.cats[id]["name"] for id in ids],
            "AP": [_mean(one) for one in precisions],
            "AP50": [_mean(one[0]) for one in precisions],
        }
        for picture, id in zip(results.pictures, self._shown, strict=True):
            objects, classes = truth.imgToAnns.get(id, []), list(picture["classes"] or ())
            boxes = np.reshape([one["bbox"] for one in objects], (-1, 4))
            names = [truth.cats[one["category_id"]]["name"] for one in objects]
            picture["boxes"]["truth"] = {
                "boxes": np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
                "labels": list(map(classes.index, names)) if {*names} <= {*classes} else names,
            }

    def voc(self, call: Call) -> None:
        """The suite's own table has the wrong names after a class that the data lacks."""
        if results := self._suite.results:
            table, scored = call.args[0], iter(call.args[0].eval_results)
            counts = zip(table.class_gt_counts, table.class_score_poss, strict=True)
            values = [(next(scored)["ap"] if found else 0.0) if n else None for n, found in counts]
            # The config may count more classes than the list of labels has.
            rows = dict(zip(table.classes, values, strict=False))
            results.tables["bbox-classes"] = {"class": list(rows), "AP": list(rows.values())}

    def _add_boxes(
        self, results: Results, dataset: Any, data: Any, outputs: Any, threshold: float
    ) -> None:
        data = data if isinstance(data, Mapping) else data[0]  # One for each scale.
        ids = [int(id) for id in np.ravel(data["im_id"])][: results.room]
        records = dataset.roidbs
        # A row has the class, the score, and a box's two corners or a rotated box's four.
        found = np.split(np.array(outputs["bbox"]), np.cumsum(np.array(outputs["bbox_num"])))
        for id, rows in zip(ids, found, strict=False):
            file = next(record["im_file"] for record in records if record["im_id"][0] == id)
            rows = rows[(rows[:, 0] >= 0) & (rows[:, 1] >= threshold)]
            boxes = rows[:, 2:].reshape(-1, 4, 2) if rows.shape[1] == 10 else rows[:, 2:6]
            layer = {"boxes": boxes, "labels": rows[:, 0].astype(int), "scores": rows[:, 1]}
            classes = classes_of(dataset) or self._suite.classes or None
            name = os.path.basename(file)
            results.add_picture(file, name, boxes={"prediction": layer}, classes=classes)
            self._shown.append(id)


def _mean(precisions: Any) -> float | None:
    """None for a class that the data lacks."""
    return float(known.mean()) if (known := precisions[precisions > -1]).size else None
