"""The `SummaryWriter` API that mxboard, tensorboardX and torch share, for every tracker."""

from __future__ import annotations

import functools
import inspect
import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from runcast import Run
from runcast.adapter import Adapter, Backends
from runcast.callbacks._helpers import (
    CHANNEL_COUNTS,
    DEFAULT_BINS,
    DEFAULT_THRESHOLDS,
    MAX_BINS,
    Reporter,
    default_backends,
)
from runcast.events import Scalars

__all__ = ["SummaryWriter"]

_Method = Callable[..., None]


def _also_takes(*order: str, **renames: str) -> Callable[[_Method], _Method]:
    """For calls that were written for mxboard or VisualDL, whose arguments have other names.

    `order` is mxboard's order of the method's arguments, where that differs too.
    """

    def decorate(method: _Method) -> _Method:
        usual_order = list(inspect.signature(method).parameters)[1:]

        def is_mxboards(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
            if usual_order[0] != "tag":
                return bool(args) and isinstance(args[0], str)
            repeats_one = not kwargs.keys().isdisjoint(usual_order[: len(args)])
            return repeats_one or any(hasattr(type(value), "asnumpy") for value in args)

        @functools.wraps(method)
        def call(self: Any, *args: Any, **kwargs: Any) -> None:
            kwargs = {renames.get(name, name): value for name, value in kwargs.items()}
            if order and is_mxboards(args, kwargs):
                method(self, **dict(zip(order, args, strict=False)), **kwargs)
            else:
                method(self, *args, **kwargs)

        return call

    return decorate


class SummaryWriter(Reporter):
    """Replaces the writers of torch, tensorboardX and mxboard, and reports to any tracker.

    In each method, `tag` is the name to show the value under, `global_step` is the step, and
    `walltime` is the time in seconds since 1970, by default now. Arguments that only tune the stock
    writers are accepted and ignored.

    Args:
        log_dir: The folder that holds the runs. `logdir` is another name for it.
        comment: The run's name, if it has no other.
        purge_step: With an `id` that exists, drop what was logged from this step on.
        backends: As for `Run`, but the default is TensorBoard if that is installed.
        run: An existing run to report to. `close` leaves it open.
        options: The other arguments of `Run`.

    Example::

        with SummaryWriter("runs", backends=["tensorboard", "clearml"]) as writer:
            writer.add_scalar("train/loss", loss, step)
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str | None = "",
        *,
        logdir: str | os.PathLike[str] | None = None,
        verbose: bool = False,
        write_to_disk: bool = True,
        comet_config: Any = None,
        backends: Backends = None,
        run: Run | None = None,
        **options: Any,
    ) -> None:
        if run is None and backends is None:
            backends = default_backends("tensorboard")
        # mxboard's second argument is the length of its queue.
        name = comment if isinstance(comment, str) and comment else None
        options = {"dir": log_dir or logdir, "name": name, **options}
        self._adapter = Adapter(backends, run=run, **options)
        self.run = self._adapter.run
        """The `Run` that it reports to."""
        self._step: int | None = None
        self._mode = ""
        self._step_set_at = 0.0
        if purge_step is not None:
            self.run.rewind(purge_step - 1)

    @property
    def log_dir(self) -> str:
        """The run's own folder."""
        return str(self.run.dir)

    logdir = log_dir
    """Another name for `log_dir`."""

    def get_logdir(self) -> str:
        """Return the run's own folder."""
        return self.log_dir

    def set_step(self, step: int, mode: str = "train") -> None:
        """Set the default step of later calls, and append `/<mode>` to their tags.

        It also logs `steps_per_sec`, from the time since the previous call.
        """
        before, self._step_set_at = self._step_set_at, time.perf_counter()
        self._step, self._mode = step, mode
        if step and before:
            self.add_scalar("steps_per_sec", 1 / max(self._step_set_at - before, 1e-9))

    @_also_takes(value="scalar_value")
    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: object = False,
        double_precision: object = False,
        *,
        display_name: str = "",
        summary_description: str = "",
    ) -> None:
        """Log a number.

        Args:
            scalar_value: A number, or a tensor of one element. A `(name, value)` pair or a mapping
                is logged under `tag/name`.
        """
        if isinstance(scalar_value, (tuple, list)) and len(scalar_value) == 2:
            scalar_value = {scalar_value[0]: scalar_value[1]}
        with self._adapter.at_time(walltime):
            self.run.log_metrics({self._key(tag): scalar_value}, self._at(global_step))

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Log several numbers to this run, under `main_tag/name`.

        Args:
            tag_scalar_dict: Numbers, or tensors of one element, by their names.
        """
        self.add_scalar(main_tag, tag_scalar_dict, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any] | None = None,
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: int | None = None,
        *,
        name: str | None = None,
    ) -> None:
        """Log hyperparameters and metrics to this run, rather than to a separate one.

        Args:
            hparam_dict: The hyperparameters.
            metric_dict: Numbers by their keys, logged like any other metric.
        """
        self.run.log_hparams(hparam_dict)
        self.run.log_metrics(metric_dict or {}, self._at(global_step))

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Log a histogram.

        Args:
            values: An array of any shape.
            bins: A number of equal-width bins, or their edges. The name of a rule gives 64 bins.
            max_bins: An upper limit for the number of bins, unless their edges are given.
        """
        if isinstance(bins, (str, int)):
            count = DEFAULT_BINS if isinstance(bins, str) else bins
            bins = min(count, max_bins or MAX_BINS, MAX_BINS)
        with self._adapter.at_time(walltime):
            self.run.log_histogram(tag, values, self._at(global_step), bins=bins)

    @_also_takes(image="img_tensor")
    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str | None = None,
    ) -> None:
        """Log an image, or a batch of them as one grid.

        Args:
            img_tensor: An array of shape (C, H, W), (N, C, H, W) or (H, W), where C is 1, 3 or 4.
                Floats range from 0 to 1, and integers from 0 to 255.
            dataformats: The axes, as in "HWC". By default the channels come before the height if
                that axis has a size of 1, 3 or 4, and else last.
        """
        layout = dataformats or _channels_first(img_tensor, "NCHW")
        with self._adapter.at_time(walltime):
            self.run.log_image(self._key(tag), img_tensor, self._at(global_step), layout=layout)

    add_images = add_image
    """Another name for `add_image`, which takes batches too."""

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        rescale: object = 1,
        dataformats: str | None = None,
        labels: Any = None,
    ) -> None:
        """Log an image with boxes.

        Args:
            img_tensor: As for `add_image`.
            box_tensor: An array of shape (N, 4): left, top, right and bottom, in pixels. For a
                batch of images, one such array for each.
            dataformats: As for `add_image`.
            labels: A text or a class id for each box.
        """
        if isinstance(rescale, str):  # tensorboardX has no `rescale`, so the others come earlier.
            dataformats, labels = rescale, dataformats if labels is None else labels
        layout = dataformats or _channels_first(img_tensor, "NCHW")
        key, boxes = self._key(tag), {"boxes": box_tensor, "labels": labels}
        with self._adapter.at_time(walltime):
            self.run.log_image(key, img_tensor, self._at(global_step), layout=layout, boxes=boxes)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: int | None = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """Log a figure.

        Args:
            figure: A matplotlib or plotly figure, or a list of them.
            close: Close matplotlib figures afterwards.
        """
        with self._adapter.at_time(walltime):
            self.run.log_figure(self._key(tag), figure, self._at(global_step))
        if close and (pyplot := sys.modules.get("matplotlib.pyplot")):
            for item in figure if isinstance(figure, (list, tuple)) else [figure]:
                if isinstance(item, pyplot.Figure):
                    pyplot.close(item)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: int | None = None,
        fps: float | None = None,
        walltime: float | None = None,
        dataformats: str | None = None,
    ) -> None:
        """Log a video, or a batch of them as one grid.

        Args:
            vid_tensor: An array of shape (N, T, C, H, W) or (T, C, H, W).
            fps: Frames per second. By default 4.
            dataformats: The axes, as in "NTHWC".
        """
        layout = dataformats or _channels_first(vid_tensor, "NTCHW", fewest_axes=4)
        key, step = self._key(tag), self._at(global_step)
        with self._adapter.at_time(walltime):
            self.run.log_video(key, vid_tensor, step, fps=fps, layout=layout)

    @_also_takes("tag", "snd_tensor", "sample_rate", "global_step", audio="snd_tensor")
    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: int | None = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Log a sound.

        Args:
            snd_tensor: Samples of shape (L,), (C, L) or (L, C). Floats range from -1 to 1.
            sample_rate: Samples per second.
        """
        key, step = self._key(tag), self._at(global_step)
        with self._adapter.at_time(walltime):
            self.run.log_audio(key, snd_tensor, step, sample_rate=sample_rate)

    @_also_takes(text="text_string")
    def add_text(
        self,
        tag: str,
        text_string: str,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Log text. TensorBoard shows it as Markdown."""
        with self._adapter.at_time(walltime):
            self.run.log_text(self._key(tag), text_string, self._at(global_step))

    @_also_takes(
        *("tag", "mat", "metadata", "label_img", "global_step"),
        embedding="mat",
        labels="metadata",
        images="label_img",
    )
    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: int | None = None,
        tag: str = "default",
        metadata_header: list[str] | None = None,
    ) -> None:
        """Log vectors for an embedding projector.

        Args:
            mat: An array of shape (N, D).
            metadata: N labels, or N rows of labels.
            label_img: N small images, of shape (N, C, H, W).
            metadata_header: A name for each label in a row.
        """
        described = {"labels": metadata, "label_names": metadata_header, "thumbnails": label_img}
        self.run.log_embedding(tag, mat, self._at(global_step), **described)

    @_also_takes("tag", "labels", "predictions", "num_thresholds", "global_step", "weights")
    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: int | None = None,
        num_thresholds: int = DEFAULT_THRESHOLDS,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log precision against recall.

        Args:
            labels: 0 or 1 for each sample, of shape (N,).
            predictions: A score for each sample, of shape (N,).
            num_thresholds: How many evenly spaced thresholds to draw.
            weights: A weight for each sample, of shape (N,).
        """
        key, step = self._key(tag), self._at(global_step)
        with self._adapter.at_time(walltime):
            self.run.log_pr_curve(
                key, labels, predictions, step, weights=weights, thresholds=num_thresholds
            )

    @_also_takes(net="model")
    def add_graph(
        self,
        model: Any,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        """Log a model's graph.

        Args:
            model: A torch or Paddle model, or an MXNet symbol or block.
            input_to_model: A tensor or a tuple of arguments, on which the model runs once. Without
                it, only the layers are listed.
        """
        self.run.log_graph("graph", model, self._step, inputs=input_to_model)

    def export_scalars(self, path: str | os.PathLike[str]) -> None:
        """Write `{"<log_dir>/<tag>": [[time, step, value], ...]}` as JSON."""
        if not self.run.is_primary:
            return
        series: dict[str, list[list[float]]] = {}
        for event in (event for event in self._adapter.history() if isinstance(event, Scalars)):
            for key, value in event.values.items():
                points = series.setdefault(f"{self.log_dir}/{key}", [])
                points.append([event.time, event.step, value])
        Path(path).write_text(json.dumps(series))

    export_scalars_to_json = export_scalars
    """Another name for `export_scalars`."""

    def flush(self) -> None:
        """Write everything logged so far to disk. It does not wait for the trackers."""
        self._adapter.save()

    def close(self) -> None:
        """End the run, unless it was given as `run=`."""
        self.__exit__(*sys.exc_info())

    def reopen(self) -> None:
        """Do nothing. Logging after `close` continues the run."""

    def _key(self, tag: str) -> str:
        return f"{tag}/{self._mode}" if self._mode else tag

    def _at(self, step: int | None) -> int | None:
        return self._step if step is None else step


def _channels_first(value: Any, axes: str, fewest_axes: int = 3) -> str | None:
    shape: Any = getattr(value, "shape", ())
    fits = fewest_axes <= len(shape) <= len(axes) and shape[-3] in CHANNEL_COUNTS
    return axes[-len(shape) :] if fits else None
