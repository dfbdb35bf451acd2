"""One run as a tracker shows it. Each series is a list of `(step, value)`."""

import io
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import PIL.Image


def series():
    return field(default_factory=lambda: defaultdict(list))


@dataclass
class Seen:
    scalars: dict = series()
    texts: dict = series()
    images: dict = series()
    hparams: dict = field(default_factory=dict)
    """Flat, with keys joined by slashes."""
    hparam_metrics: list = field(default_factory=list)
    models: list = field(default_factory=list)
    name: str | None = None
    tags: list = field(default_factory=list)
    status: str | None = None
    native: object = None

    def steps(self, key):
        return [step for step, _ in self.scalars[key]]

    def model(self, alias):
        [model] = [model for model in self.models if alias in model.aliases]
        return model


@dataclass
class Model:
    aliases: list
    metadata: dict
    files: dict
    """The bytes of each file, by its name."""


def pixels_of(content):
    return np.asarray(PIL.Image.open(io.BytesIO(content)))
