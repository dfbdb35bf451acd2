"""Decodes what the tests read back."""

import io
import wave

import av
import numpy as np


def frames_and_seconds(content):
    """A video's frames, as RGB, and how long it plays."""
    with av.open(io.BytesIO(content)) as container:
        frames = list(container.decode(video=0))
        seconds = sum(frame.duration * frame.time_base for frame in frames)
        return np.stack([frame.to_ndarray(format="rgb24") for frame in frames]), float(seconds)


def samples_and_rate(content):
    with wave.open(io.BytesIO(content)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return samples.reshape(-1, file.getnchannels()), file.getframerate()
