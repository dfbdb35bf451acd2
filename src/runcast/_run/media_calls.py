"""The methods of `Run` that log media.

Each copies its value before it returns, so the caller may reuse the buffer, and leaves the
encoding to the background.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from runcast import events
from runcast._media import (
    audio,
    classification,
    embeddings,
    figures,
    graphs,
    histograms,
    layers,
    tables,
    video,
)
from runcast._media.classification import DEFAULT_THRESHOLDS
from runcast._media.images import ValueRange
from runcast._media.pending import Captions, EncodeContext, PendingMedia, each
from runcast._run.state import RunState, now
from runcast._store.folder import RunFolder, store_media


class MediaCalls:
    """The media methods of `Run`. They own nothing, and any thread may call them."""

    _state: RunState

    def log_text(self, key: str, value: object, step: int | None = None) -> None:
        """Log text. It is in the journal when this returns.

        Args:
            key: The name to show it under.
            value: A string, UTF-8 bytes, or any object, which is passed to `str`.
            step: As for `log_metrics`.
        """
        state = self._state
        if state.is_primary:
            with state.errors.guarding(f"the text {key!r}"):
                text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
                state.record_text(state.checked(step), str(key), text)

    def log_image(
        self,
        key: str,
        value: Any,
        step: int | None = None,
        *,
        caption: Captions = None,
        layout: str | None = None,
        value_range: ValueRange = None,
        boxes: Any = None,
        masks: Any = None,
        classes: Iterable[object] | None = None,
    ) -> None:
        """Log an image, or a batch of them as one grid.

        Args:
            key: The name to show it under. Each item of a list or a mapping goes under `key/<index
                or name>`.
            value: An array of shape (H, W), (H, W, C), (C, H, W), (N, H, W, C) or (N, C, H, W),
                where C is 1, 3 or 4. Or a PIL image, the path of a file, or a list or mapping of
                any of these.
            step: As for `log_metrics`.
            caption: A text, or one for each item of a list.
            layout: The axes, as in "CHW" or "NHW". By default the last axis is the channels if its
                size is 1, 3 or 4.
            value_range: The values that mean black and white. By default 0 and 1 for floats, and 0
                and 255 for integers. Values outside are clipped, with a warning.
            boxes: Shape (N, 4) as left, top, right and bottom in pixels, or (N, K, 2) for polygons.
                Or a mapping of such "boxes" with their "labels" (class ids or text), "scores" and
                "masks". Or a mapping of named layers of these, such as "prediction" and "truth".
                For several images, give a list with one item for each.
            masks: Class ids of shape (H, W), or scores of shape (C, H, W). Layers and several
                images are given as for `boxes`.
            classes: The names of the classes, as a list or by their ids.
        """
        options: dict[str, Any] = {"layout": layout, "value_range": value_range, "classes": classes}
        given = (self._guarding_layers(key), value, caption, boxes, masks)
        self._log("image", key, step, functools.partial(layers.capture_each, *given, **options))

    def log_figure(
        self, key: str, value: Any, step: int | None = None, *, caption: Captions = None
    ) -> None:
        """Log a figure. It is drawn before this returns, and left open.

        Args:
            key: The name to show it under. Each item of a list or a mapping goes under `key/<index
                or name>`.
            value: A matplotlib figure or axes, a plotly figure, or a list or mapping of them.
            step: As for `log_metrics`.
            caption: A text, or one for each item of a list.
        """
        self._log("figure", key, step, lambda: each(value, caption, figures.capture))

    def log_video(
        self,
        key: str,
        value: Any,
        step: int | None = None,
        *,
        fps: float | None = None,
        caption: Captions = None,
        layout: str | None = None,
        value_range: ValueRange = None,
    ) -> None:
        """Log a video, or a batch of them as one grid.

        Args:
            key: The name to show it under. Each item of a list or a mapping goes under `key/<index
                or name>`.
            value: An array of shape (T, H, W), (T, H, W, C) or (T, C, H, W), where the last two may
                have a batch axis in front. Or a list of frames, an MP4, GIF or WebM file, a folder
                of such files, or a list or mapping of videos.
            step: As for `log_metrics`.
            fps: Frames per second. By default a file's own, and 4 for frames.
            caption: A text, or one for each item of a list.
            layout: The axes, as in "THWC" or "NTCHW".
            value_range: As for `log_image`.
        """
        capture = functools.partial(video.capture, fps=fps, layout=layout, value_range=value_range)
        self._log("video", key, step, lambda: each(video.videos_in(value), caption, capture))

    def log_audio(
        self,
        key: str,
        value: Any,
        step: int | None = None,
        *,
        sample_rate: int = 44100,
        caption: Captions = None,
    ) -> None:
        """Log a sound.

        Args:
            key: The name to show it under. Each item of a list or a mapping goes under `key/<index
                or name>`.
            value: Samples of shape (L,), (C, L) or (L, C), where the shorter axis has up to 8
                channels. Floats range from -1 to 1. Or a WAV, MP3, FLAC or Ogg file, or a list or
                mapping of sounds.
            step: As for `log_metrics`.
            sample_rate: Samples per second. A file keeps its own.
            caption: A text, or one for each item of a list.
        """
        capture = functools.partial(audio.capture, sample_rate=sample_rate)
        self._log("audio", key, step, lambda: each(value, caption, capture))

    def log_table(
        self,
        key: str,
        value: Any,
        step: int | None = None,
        *,
        columns: Iterable[object] | None = None,
    ) -> None:
        """Log a table of up to a million cells.

        Args:
            key: The name to show it under.
            value: A list of rows (sequences, mappings or dataclasses), a mapping of columns, an
                array of shape (rows, columns), a DataFrame or Series of pandas or polars, or an
                Arrow table. A cell is a picture if it is a PIL image, an array of shape (H, W, C)
                or (C, H, W), or a mapping of an "image" and options of `log_image`.
            step: As for `log_metrics`.
            columns: The names of the columns. If the table has names of its own, those to keep.
        """
        guarding = self._guarding_layers(key)
        self._log("table", key, step, lambda: [tables.capture(value, columns, guarding)])

    def log_histogram(
        self,
        key: str,
        value: Any,
        step: int | None = None,
        *,
        bins: histograms.Bins = histograms.DEFAULT_BINS,
    ) -> None:
        """Log a histogram of an array's values.

        Args:
            key: The name to show it under.
            value: An array of any shape. NaN and inf are left out, with a warning.
            step: As for `log_metrics`.
            bins: A number of equal-width bins, up to 512, or their edges in increasing order.
        """
        self._log("histogram", key, step, lambda: [histograms.capture(value, bins)])

    def log_embedding(
        self,
        key: str,
        value: Any,
        step: int | None = None,
        *,
        labels: Any = None,
        label_names: Iterable[object] | None = None,
        thumbnails: Any = None,
    ) -> None:
        """Log vectors for an embedding projector.

        Args:
            key: The name to show it under.
            value: An array of shape (N, D). Further axes are flattened.
            step: As for `log_metrics`.
            labels: N labels, or N rows of labels. By default 0 to N - 1.
            label_names: A name for each label in a row.
            thumbnails: A batch of N small images, as for `log_image`.
        """
        capture = functools.partial(embeddings.capture, value, labels, label_names, thumbnails)
        self._log("embedding", key, step, lambda: [capture()])

    def log_graph(
        self, key: str, value: Any, step: int | None = None, *, inputs: Any = None
    ) -> None:
        """Log a model's graph.

        Args:
            key: The name to show it under.
            value: A torch or Paddle model, or an MXNet symbol.
            step: As for `log_metrics`.
            inputs: A tensor or a tuple of arguments, on which the model runs once in evaluation
                mode. Without them only its layers are listed.
        """
        self._log("graph", key, step, lambda: [graphs.capture(value, inputs)])

    def log_pr_curve(
        self,
        key: str,
        labels: Any,
        predictions: Any,
        step: int | None = None,
        *,
        classes: Iterable[object] | None = None,
        weights: Any = None,
        thresholds: int = DEFAULT_THRESHOLDS,
    ) -> None:
        """Log precision against recall.

        Args:
            key: The name to show it under. With several classes, each goes under `key/<class>`.
            labels: Shape (N,): 0 or 1, or class numbers if there is a score for each class.
            predictions: Scores of shape (N,), or (N, C) for a curve of each class against the rest.
            step: As for `log_metrics`.
            classes: The names of the C classes. By default their numbers.
            weights: One for each sample, of shape (N,).
            thresholds: How many evenly spaced ones to draw, from 2 to 1001.
        """
        data = (labels, predictions, classes, weights, thresholds)
        self._log("curve", key, step, lambda: classification.capture_curves(events.PRCurve, *data))

    def log_roc_curve(
        self,
        key: str,
        labels: Any,
        predictions: Any,
        step: int | None = None,
        *,
        classes: Iterable[object] | None = None,
        weights: Any = None,
        thresholds: int = DEFAULT_THRESHOLDS,
    ) -> None:
        """Log the true positive rate against the false positive rate.

        Args:
            key: The name to show it under. With several classes, each goes under `key/<class>`.
            labels: Shape (N,): 0 or 1, or class numbers if there is a score for each class.
            predictions: Scores of shape (N,), or (N, C) for a curve of each class against the rest.
            step: As for `log_metrics`.
            classes: The names of the C classes. By default their numbers.
            weights: One for each sample, of shape (N,).
            thresholds: How many evenly spaced ones to draw, from 2 to 1001.
        """
        data = (labels, predictions, classes, weights, thresholds)
        self._log("curve", key, step, lambda: classification.capture_curves(events.ROCCurve, *data))

    def log_confusion_matrix(
        self,
        key: str,
        labels: Any,
        predictions: Any,
        step: int | None = None,
        *,
        classes: Iterable[object] | None = None,
    ) -> None:
        """Log counts of true against predicted classes.

        Args:
            key: The name to show it under.
            labels: The true classes, as numbers or text, of shape (N,).
            predictions: Classes of shape (N,), or scores of shape (N, C).
            step: As for `log_metrics`.
            classes: The names of the classes, in the order of their numbers.
        """
        data = (labels, predictions, classes)
        self._log("confusion matrix", key, step, lambda: [classification.capture_matrix(*data)])

    def _guarding_layers(self, key: str) -> layers.Guarding:
        return lambda: self._state.errors.guarding(f"the boxes and masks of {key!r}")

    def _log(
        self, noun: str, key: str, step: int | None, capture: Callable[[], list[PendingMedia]]
    ) -> None:
        state = self._state
        if not state.is_primary:
            return
        what, time = f"the {noun} {key!r}", now()

        def encode(item: PendingMedia, name: str, at: int, folder: RunFolder) -> events.Media:
            context = EncodeContext(
                functools.partial(store_media, folder),
                lambda message: state.errors.notice(f"In {what}, {message}."),
            )
            return item.kind(time, at, name, **item.encode(context))

        with state.errors.guarding(what):
            named = [(item, f"{key}/{item.part}" if item.part else str(key)) for item in capture()]
            items = [
                ((item.kind, name), item.size, functools.partial(encode, item, name))
                for item, name in named
            ]
            state.record_media(what, state.checked(step), items)
