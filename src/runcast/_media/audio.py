"""Audio: samples become 16-bit WAV, and files stay as they are."""

from __future__ import annotations

import io
import wave
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runcast._media.pending import EncodeContext, PendingMedia, is_path, numbers_of, read_file
from runcast._values.scalars import to_float
from runcast.events import AUDIO_TYPES, Audio

_MAX_CHANNELS = 8
_FULL_SCALE = 32767


def capture(value: Any, caption: str | None, sample_rate: int) -> PendingMedia:
    if is_path(value):
        content, suffix = read_file(value, AUDIO_TYPES)
        return PendingMedia(
            Audio,
            len(content),
            lambda context: {"file": context.store(content, suffix), "caption": caption},
        )
    if not 1 <= (rate := to_float(sample_rate)) < 2**27:
        raise ValueError(f"sample_rate={sample_rate} must be a number of samples per second")
    samples = np.atleast_2d(numbers_of(value).squeeze())
    if samples.ndim > 2 or not 0 < min(samples.shape) <= _MAX_CHANNELS:
        raise ValueError(
            f"it has shape {samples.shape}; give samples of up to {_MAX_CHANNELS} channels"
        )
    frames = samples.T if samples.shape[0] <= samples.shape[1] else samples

    def encode(context: EncodeContext) -> dict[str, Any]:
        buffer = io.BytesIO()
        with wave.open(buffer, "wb") as file:
            file.setparams((frames.shape[1], 2, int(rate), 0, "NONE", ""))
            file.writeframes(_to_int16(frames, context).tobytes())
        return {"file": context.store(buffer.getvalue(), ".wav"), "caption": caption}

    return PendingMedia(Audio, frames.nbytes, encode)


def _to_int16(frames: NDArray[Any], context: EncodeContext) -> NDArray[np.int16]:
    """Each type has the span that it has in a WAV file."""
    levels = frames.astype(np.float64)
    if frames.dtype.kind in "bf":
        levels *= _FULL_SCALE
    elif frames.dtype == np.int32:
        levels //= 1 << 16
    elif frames.dtype == np.uint8:
        levels = (levels - 128) * 256
    if not (levels.min() >= -_FULL_SCALE - 1 and levels.max() <= _FULL_SCALE):
        context.notice("samples beyond full scale are clipped. Floats must range from -1 to 1")
    clipped: NDArray[Any] = np.rint(np.nan_to_num(levels).clip(-_FULL_SCALE - 1, _FULL_SCALE))
    return clipped.astype(np.int16)
