"""What an `Experiment` writes to: its run's folder, text log, config file and visualizer."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runcast import Run
from runcast.callbacks._helpers import replacing, to_hparams, warn
from runcast.callbacks.paddle._store import Record
from runcast.callbacks.writer import SummaryWriter


def runs_folder(output: Path, start: Path | None, record: Record | None) -> Path:
    """`runs` in the output folder, or in the other one that the checkpoint's run lies in."""
    if start and record and record.run_id:
        beside = start.parent.parent / "runs"
        if any(beside.glob(f"*/{record.run_id}")):
            return beside
    return output / "runs"


def worker_logger(folder: Path, rank: int) -> logging.Logger:
    # Outside the registry, so that a second experiment inherits no handlers and doubles no lines.
    logger = logging.Logger(f"worker_{rank}", logging.INFO)
    file = logging.FileHandler(folder / f"worker_{rank}.log", encoding="utf-8")
    handlers: list[logging.Handler] = [file, logging.StreamHandler()] if rank == 0 else [file]
    for handler in handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(handler)
    return logger


def dump_config(config: Any, path: Path) -> None:
    import yaml

    plain = to_hparams(config, warn)
    with replacing(path) as file:
        file.write(yaml.safe_dump(plain, sort_keys=False, allow_unicode=True).encode())


def flush_foreign(writer: Any) -> None:
    """A stock writer holds its records back, and a signal is about to end the process."""
    if hasattr(writer, "flush") and not isinstance(writer, SummaryWriter):
        with contextlib.suppress(OSError):  # Its owner has closed it.
            writer.flush()


def _also_visualdl(method: Callable[..., None], **renamed: str) -> Any:
    renamed["step"] = "global_step"

    @functools.wraps(method)
    def call(*arguments: Any, **named: Any) -> None:
        method(*arguments, **{renamed.get(name, name): value for name, value in named.items()})

    return call


class Visualizer(SummaryWriter):
    """Also takes the keywords of VisualDL's `LogWriter`. The default step is the iteration."""

    def __init__(self, run: Run, iteration: Callable[[], int]) -> None:
        super().__init__(run=run)
        self._iteration = iteration

    add_scalar = _also_visualdl(SummaryWriter.add_scalar)
    add_image = _also_visualdl(SummaryWriter.add_image, img="img_tensor")
    add_figure = _also_visualdl(SummaryWriter.add_figure)
    add_audio = _also_visualdl(SummaryWriter.add_audio, audio_array="snd_tensor")
    add_text = _also_visualdl(SummaryWriter.add_text)
    add_histogram = _also_visualdl(SummaryWriter.add_histogram, buckets="bins")
    add_pr_curve = _also_visualdl(SummaryWriter.add_pr_curve)

    def _at(self, step: int | None) -> int | None:
        given = super()._at(step)
        return self._iteration() if given is None else given
