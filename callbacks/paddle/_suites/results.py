"""What one evaluation or inference of a suite gives."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps

from runcast import Run
from runcast.callbacks._helpers import warn

VARIABLE = "RUNCAST_PREDICTIONS"
DEFAULT_PICTURES = 4
MAX_SIDE = 2048
MAX_CLASSES = 1000
"""Of the names that each model carries."""

_NUMBER = re.compile(r"([\w@()]+): +(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?=s?(?:[\s,]|$))")
_OF_SPEED = re.compile(r"\w+_cost|ips|avg_samples|max_mem_\w+")


class Results:
    """Gathers them on the thread that evaluates, until their run and step are known."""

    def __init__(self, first: int = 0) -> None:
        """`first` is the number of its first picture."""
        self._first, self._most = first, _most_pictures(os.environ.get(VARIABLE, ""))
        self.scores: dict[str, Any] = {}
        self.tables: dict[str, dict[str, Sequence[Any]]] = {}
        self.pictures: list[dict[str, Any]] = []
        """The arguments of `log_image` for each."""

    @property
    def room(self) -> int:
        """How many more pictures it takes."""
        return self._most - self._first - len(self.pictures)

    def add_picture(self, image: Any, caption: str | None, **layers: Any) -> None:
        if self.room > 0:
            layers = layers or {"boxes": {"": {"boxes": np.empty((0, 4))}}}  # Its caption is drawn.
            self.pictures.append({"value": image, "caption": caption, **layers})

    def log(self, run: Run, prefix: str, step: int | None) -> None:
        # A score is undefined for some data, and a NaN would raise the alarm for the training.
        if known := {prefix + k: value for k, value in self.scores.items() if not _is_nan(value)}:
            run.log_metrics(known, step)
        for key, columns in self.tables.items():
            run.log_table(prefix + key, columns, step)
        for index, picture in enumerate(self.pictures, self._first):
            run.log_image(f"{prefix}predictions/{index}", step=step, **_as_shown(**picture))


def numbers_in(line: object) -> dict[str, float]:
    """Each `name: number` in a line that a suite prints, where it gives them in no other way."""
    return {name: float(text) for name, text in _NUMBER.findall(str(line))}


def speed_in(line: object) -> dict[str, float]:
    return {name: value for name, value in numbers_in(line).items() if _OF_SPEED.fullmatch(name)}


def described(classes: Sequence[str]) -> dict[str, Any]:
    """A model's metadata."""
    return {"classes": list(classes)} if 0 < len(classes) <= MAX_CLASSES else {}


def _as_shown(value: Any, **options: Any) -> dict[str, Any]:
    """A file's image is turned upright, as the suites read it, and a large one is shrunk."""
    if isinstance(value, str):
        with PIL.Image.open(value) as image:
            factor = math.ceil(max(image.size) / MAX_SIDE)
            value = PIL.ImageOps.exif_transpose(image).convert("RGB").reduce(factor)
        for layer in options.get("boxes", {}).values():
            layer["boxes"] = layer["boxes"] / factor
        for name, mask in options.get("masks", {}).items():
            options["masks"][name] = mask[::factor, ::factor]
    return {"value": value, **options}


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


@functools.cache
def _most_pictures(given: str) -> int:
    if (text := given.strip().lower() or str(DEFAULT_PICTURES)).isdecimal():
        return int(text)
    if text not in ("off", "no", "false"):
        warn(f"{VARIABLE}={given!r} must be a number of pictures, so none is logged.")
    return 0
