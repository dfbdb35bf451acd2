"""Video: H.264 in MP4 where PyAV is installed, else GIF."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import PIL.Image
import PIL.ImageSequence

from runcast._hooks.imports import import_safely, is_installed
from runcast._media import images
from runcast._media.images import ValueRange
from runcast._media.pending import EncodeContext, PendingMedia, is_path, numbers_of, read_file
from runcast._values import arrays
from runcast._values.scalars import to_float
from runcast.events import Video

DEFAULT_FPS = 4
SUFFIXES = (".mp4", ".gif", ".webm")
PREVIEW_SIDE = 480
PREVIEW_FRAMES = 300
NEEDS_ENCODER = "pip install 'runcast[video]'"

# Browsers slow a GIF down if a frame lasts under two hundredths of a second.
_FASTEST_GIF = 50

Frames = Iterable[PIL.Image.Image]


def has_encoder() -> bool:
    return is_installed("av")


def videos_in(value: Any) -> Any:
    """The videos of a folder by their names, or a list of frames as one video."""
    if isinstance(value, (list, tuple)) and value and all(map(_is_frame, value)):
        return images.snapshot(list(value), None)
    if not (is_path(value) and (folder := Path(value).expanduser()).is_dir()):
        return value
    paths = sorted(p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != ".")
    if not paths:
        raise ValueError(f"{folder} holds no {', '.join(SUFFIXES)} file")
    stems = [path.stem for path in paths]
    return {path.stem if stems.count(path.stem) == 1 else path.name: path for path in paths}


def capture(
    value: Any, caption: str | None, fps: float | None, layout: str | None, value_range: ValueRange
) -> PendingMedia:
    fps = None if fps is None else to_float(fps)
    if fps is not None and not 0 < fps <= 1000:
        raise ValueError(f"fps={fps:g} must be over 0 and at most 1000")
    if is_path(value):
        return _capture_file(*read_file(value, SUFFIXES), caption, fps)
    value_range = images.check_range(value_range)
    clips = images.arrange(numbers_of(value), layout, "NTHWC")

    def encode(context: EncodeContext) -> dict[str, Any]:
        moments = (images.to_pixels(batch, value_range, context) for batch in clips.swapaxes(0, 1))
        frames = (images.to_pil(images.grid(batch)) for batch in moments)
        return {"file": context.store(*_encode(frames, fps or DEFAULT_FPS)), "caption": caption}

    return PendingMedia(Video, clips.nbytes, encode)


def preview(path: Path) -> bytes:
    """A GIF of bounded size that plays as long as the video does."""
    with import_safely("av").open(str(path)) as container:
        stream = container.streams.video[0]
        fps = float(stream.average_rate or stream.guessed_rate or DEFAULT_FPS)
        count = stream.frames or fps * (container.duration or 0) / 1e6
        stride = max(1, math.ceil(count / PREVIEW_FRAMES))
        chosen = itertools.islice(container.decode(stream), 0, stride * PREVIEW_FRAMES, stride)
        return _to_gif((_shrunk(frame.to_image()) for frame in chosen), fps / stride)


def _is_frame(value: Any) -> bool:
    shape = arrays.shape_of(value) if arrays.is_array(value) else ()
    has_channels = len(shape) == 3 and (shape[-1] in images.CHANNEL_COUNTS or shape[0] in (1, 3))
    return isinstance(value, PIL.Image.Image) or len(shape) == 2 or has_channels


def _capture_file(
    content: bytes, suffix: str, caption: str | None, fps: float | None
) -> PendingMedia:
    def encode(context: EncodeContext) -> dict[str, Any]:
        video = content, suffix
        if fps and suffix == ".gif":
            frames = PIL.ImageSequence.Iterator(PIL.Image.open(io.BytesIO(content)))
            video = _to_gif((frame.convert("RGB") for frame in frames), fps), suffix
        elif fps and has_encoder():
            with import_safely("av").open(io.BytesIO(content)) as container:
                video = _encode((frame.to_image() for frame in container.decode(video=0)), fps)
        elif fps:
            context.notice(f"it keeps its own frame rate. To change it, run: {NEEDS_ENCODER}")
        return {"file": context.store(*video), "caption": caption}

    return PendingMedia(Video, len(content), encode)


def _encode(frames: Frames, fps: float) -> tuple[bytes, str]:
    return (_to_mp4(frames, fps), ".mp4") if has_encoder() else (_to_gif(frames, fps), ".gif")


def _to_mp4(frames: Frames, fps: float) -> bytes:
    av, buffer = import_safely("av"), io.BytesIO()
    with av.open(buffer, "w", "mp4") as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"crf": "18", "threads": "1"})
        for index, frame in enumerate(frames):
            if index == 0:
                # Browsers play only this pixel format, and it needs even sides.
                stream.pix_fmt = "yuv420p"
                stream.width, stream.height = (side + side % 2 for side in frame.size)
            padded = frame.convert("RGB").crop((0, 0, stream.width, stream.height))
            container.mux(stream.encode(av.VideoFrame.from_image(padded)))
        container.mux(stream.encode())
    return buffer.getvalue()


def _to_gif(frames: Frames, fps: float) -> bytes:
    stride = math.ceil(fps / _FASTEST_GIF)
    first, *rest = (frame.convert("RGB") for frame in itertools.islice(frames, 0, None, stride))
    # A GIF counts in hundredths of a second, so the rounding is spread over the frames.
    ends = (10 * round(100 * index / (fps / stride)) for index in range(len(rest) + 2))
    durations = [end - start for start, end in itertools.pairwise(ends)]
    buffer = io.BytesIO()
    duration = durations if rest else durations[0]
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
    return buffer.getvalue()


def _shrunk(frame: PIL.Image.Image) -> PIL.Image.Image:
    frame.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    return frame
