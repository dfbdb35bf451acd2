"""The media methods of Lightning's `WandbLogger`, and W&B's media as runcast's own events.

It never imports `wandb`. W&B's objects give their content only under private names.
"""

from __future__ import annotations

import io
import itertools
import json
import numbers
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import PIL.Image

from runcast import Run
from runcast.callbacks._helpers import CHANNEL_COUNTS, is_array, is_data_frame, is_figure, to_numpy
from runcast.events import AUDIO_TYPES

_ONLY_OF_WANDB = {"mode", "grouping", "file_type", "normalize"}
_SUFFIXES = {"Audio": tuple(AUDIO_TYPES), "Video": (".mp4", ".gif", ".webm")}
_MOST_ROWS = 10_000  # The trackers are sent no more of a table, and the SDK itself sends more.
_MOST_VALUES = 10_000_000
_MOST_STANDARDISED = 5


class MediaMethods:
    """For a logger with `run` and `_prefixed`, on the thread that trains.

    Each further argument of a method is a list, with a value for each item.
    """

    if TYPE_CHECKING:
        run: Any

        def _prefixed(self, key: str) -> str: ...

    def log_image(
        self, key: str, images: list[Any], step: int | None = None, **kwargs: Any
    ) -> None:
        """Log images or figures. `boxes` and `masks` are in W&B's form, or in `Run.log_image`'s."""
        if not self.run.is_primary:
            return
        has_figure = isinstance(images, list) and any(map(is_figure, images))
        if not (has_figure or is_wandbs(images) or _are_wandbs(kwargs)):
            self.run.log_image(self._prefixed(key), images, step, **kwargs)
            return
        items = _items(self._prefixed(key), images, kwargs)
        if not self._log_gallery(key, [(item, options) for _, item, options in items], step):
            for name, item, options in items:
                _log_image(self.run, name, item, step, options)

    def log_audio(
        self, key: str, audios: list[Any], step: int | None = None, **kwargs: Any
    ) -> None:
        """Log sounds, each with its `caption` and `sample_rate`."""
        for name, item, options in _items(self._prefixed(key), audios, kwargs):
            self.run.log_audio(name, item, step, **options)

    def log_video(
        self, key: str, videos: list[Any], step: int | None = None, **kwargs: Any
    ) -> None:
        """Log videos, each with its `caption` and `fps`."""
        kwargs.pop("format", None)
        for name, item, options in _items(self._prefixed(key), videos, kwargs):
            self.run.log_video(name, item, step, **options)

    def log_table(
        self,
        key: str,
        columns: list[str] | None = None,
        data: list[list[Any]] | None = None,
        dataframe: Any = None,
        step: int | None = None,
    ) -> None:
        """Log rows or a DataFrame. A cell may be a picture, such as a `wandb.Image`."""
        rows: Any = dataframe if data is None else data
        if is_data_frame(rows) and is_wandbs(cells := rows.to_numpy().tolist()):
            columns, rows = list(rows.columns), cells
        if is_wandbs(rows):
            self._log_wandbs_cells(key, columns, rows, step)
        else:
            rows = [] if rows is None else rows
            self.run.log_table(self._prefixed(key), rows, step, columns=columns)

    log_text = log_table

    def _log_gallery(self, key: str, images: list[tuple[Any, Any]], step: int | None) -> bool:
        """Returns whether it could put these images, each with its options, under the one key."""
        return False

    def _log_wandbs_cells(self, key: str, columns: Any, rows: Any, step: int | None) -> None:
        log_cells(self.run, self._prefixed(key), columns, rows, step)


def is_number(value: object) -> bool:
    is_real = isinstance(value, numbers.Real) or getattr(value, "ndim", None) == 0
    return is_real and not isinstance(value, (bool, str))


def is_wandbs(value: object) -> bool:
    """Whether it is one of W&B's own objects, such as a `wandb.Image`, or a list with one."""
    if isinstance(value, (list, tuple)):
        return any(map(is_wandbs, value))
    return _kind(value) is not None


def log_media(run: Run, key: str, value: Any, step: int | None) -> bool:
    """Log a value of `wandb.log`, if runcast has an event that holds it. Returns whether it has."""
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    if not (items and all(map(_has_event, items))):
        return False
    for name, item, _ in _items(key, items, {}):
        kind = _kind(item)
        if kind == "Image" or is_figure(item):
            _log_image(run, name, item, step, {})
        elif kind == "Table":
            log_cells(run, name, item.columns, item.data, step)
        elif kind == "Plotly":
            text = Path(item._path).read_text(encoding="utf-8")
            figure = SimpleNamespace(to_plotly_json=json.loads(text).copy, to_json=text.__str__)
            run.log_figure(name, figure, step)
        elif kind == "Histogram":
            edges = np.asarray(item.bins)
            values = np.repeat((edges[1:] + edges[:-1]) / 2, item.histogram)
            run.log_histogram(name, values, step, bins=edges.tolist())
        else:
            log = run.log_audio if kind == "Audio" else run.log_video
            log(name, item._path, step, caption=item._caption)
    return True


def log_cells(run: Run, key: str, columns: Any, rows: Any, step: int | None) -> None:
    cells = [[_described(c) if _kind(c) == "Image" else c for c in row] for row in rows]
    run.log_table(key, cells, step, columns=columns)


def _kind(value: object) -> str | None:
    return type(value).__name__ if type(value).__module__.startswith("wandb.") else None


def _has_event(value: Any) -> bool:
    match _kind(value):
        case "Image" | "Plotly":
            return Path(value._path).is_file()  # It may be a reference to a bucket.
        case "Audio" | "Video" as kind:
            return Path(value._path).is_file() and value._path.lower().endswith(_SUFFIXES[kind])
        case "Histogram":
            counts = np.asarray(value.histogram)
            return counts.dtype.kind in "iu" and bool(0 < counts.sum() <= _MOST_VALUES)
        case "Table":
            cells = itertools.chain.from_iterable(value.data)
            return len(value.data) <= _MOST_ROWS and all(map(_fits_a_cell, cells))
    return is_figure(value)


def _fits_a_cell(value: Any) -> bool:
    is_plain = value is None or isinstance(value, (str, bool)) or is_number(value)
    return is_plain or (_kind(value) == "Image" and _has_event(value))


def _items(
    key: str, items: list[Any], kwargs: Mapping[str, list[Any]]
) -> list[tuple[str, Any, dict[str, Any]]]:
    if uneven := [name for name, values in kwargs.items() if len(values) != len(items)]:
        raise ValueError(f"{uneven[0]} must have a value for each of the {len(items)} items.")
    return [
        (f"{key}/{i}" if len(items) > 1 else key, item, {k: v[i] for k, v in kwargs.items()})
        for i, item in enumerate(items)
    ]


def _are_wandbs(kwargs: Mapping[str, Any]) -> bool:
    """Whether the options of `log_image` are those of `wandb.Image`."""

    def is_in_its_form(value: Any) -> bool:
        if isinstance(value, Mapping):
            has_data = bool(value.keys() & {"box_data", "mask_data", "path", "name"})
            return has_data or any(map(is_in_its_form, value.values()))
        return any(map(is_in_its_form, value)) if isinstance(value, list) else is_wandbs(value)

    return bool(kwargs.keys() & _ONLY_OF_WANDB) or is_in_its_form(list(kwargs.values()))


def _log_image(run: Run, key: str, image: Any, step: int | None, options: dict[str, Any]) -> None:
    if is_figure(image) and not (options.get("boxes") or options.get("masks")):
        run.log_figure(key, image, step, caption=options.get("caption"))
    else:
        described = _described(image, **options)
        run.log_image(key, described.pop("image"), step, **described)


def _described(
    image: Any,
    caption: str | None = None,
    boxes: Any = None,
    masks: Any = None,
    classes: Any = None,
    **unused: Any,
) -> dict[str, Any]:
    """The arguments of `wandb.Image` as those of `Run.log_image`, or as a table's cell."""
    if _kind(image) == "Image":
        caption, classes = caption or image._caption, classes or image._classes
        image, boxes, masks = image._path, boxes or image._boxes, masks or image._masks
    elif is_figure(image):
        figure = image if hasattr(image, "savefig") else image.figure
        figure.savefig(buffer := io.BytesIO(), format="png")
        image = PIL.Image.open(buffer)
    plain = {"image": image, "caption": caption}
    # W&B takes floats from 0 to 255 too. Standardised values stay below this.
    if is_array(image) and to_numpy(image).max(initial=0) > _MOST_STANDARDISED:
        plain["value_range"] = (0, 255)
    if not (boxes or masks):
        return plain
    names: dict[int, str] = {}
    layers: dict[str, dict[str, Any]] = {"masks": {}, "boxes": {}}
    for name, layer in (masks or {}).items():
        layer = getattr(layer, "_val", {"path": layer._path}) if _kind(layer) else layer
        ids = to_numpy(layer["mask_data"]) if "mask_data" in layer else _pixels(layer["path"])
        layers["masks"][name] = mask = ids.astype(np.int32)
        for old, new in _renumbered(layer.get("class_labels", {}), names).items():
            mask[ids == old] = new
    for name, layer in (boxes or {}).items():
        if _kind(layer):
            layer = {"box_data": layer._val, "class_labels": layer._class_labels}
        new_ids = _renumbered(layer.get("class_labels", {}), names)
        labels = [box.get("class_id", box.get("box_caption")) for box in layer["box_data"]]
        size = _size(image)
        layers["boxes"][name] = {
            "boxes": [_corners(box, size) for box in layer["box_data"]],
            "labels": [new_ids.get(label, label) for label in labels],
            "scores": [next(iter(b.get("scores", {}).values()), None) for b in layer["box_data"]],
            "captions": [box.get("box_caption") for box in layer["box_data"]],
        }
    given = {entry["id"]: entry["name"] for entry in getattr(classes, "_class_set", classes) or ()}
    marks = {kind: found or None for kind, found in layers.items()}
    return {**plain, **marks, "classes": {**_named(given), **names}}


def _named(labels: Mapping[Any, str]) -> dict[int, str]:
    """Without the names that the SDK makes up."""
    return {int(id): name for id, name in labels.items() if name != f"class_{id}"}


def _renumbered(labels: Mapping[Any, str], names: dict[int, str]) -> dict[int, int]:
    """Adds a layer's classes to the image's, since only in W&B each layer numbers its own.

    Returns the ids that had another name already, each with its new one.
    """
    labels, changed = _named(labels), {}
    for id, name in labels.items():
        if names.setdefault(id, name) != name:
            same = (known for known in names if names[known] == name)
            free = (n for n in itertools.count(128) if n not in names and n not in labels)
            changed[id] = next(itertools.chain(same, free))
            names[changed[id]] = name
    return changed


def _corners(box: Mapping[str, Any], size: tuple[int, ...]) -> list[float]:
    at = box["position"]
    if "middle" in at:
        (x, y), half = map(float, at["middle"]), (float(at["width"]) / 2, float(at["height"]) / 2)
        corners = [x - half[0], y - half[1], x + half[0], y + half[1]]
    else:
        corners = [float(at[name]) for name in ("minX", "minY", "maxX", "maxY")]
    scale = (1, 1) if box.get("domain") == "pixel" else size
    return [value * side for value, side in zip(corners, (*scale, *scale), strict=True)]


def _size(image: Any) -> tuple[int, ...]:
    """The width and the height."""
    if isinstance(image, (str, Path)):
        with PIL.Image.open(image) as opened:
            return opened.size
    if isinstance(image, PIL.Image.Image):
        return image.size
    shape = tuple(np.shape(image))
    return (shape[-3:-1] if len(shape) > 2 and shape[-1] in CHANNEL_COUNTS else shape[-2:])[::-1]


def _pixels(path: str) -> Any:
    with PIL.Image.open(path) as image:
        return np.asarray(image)
