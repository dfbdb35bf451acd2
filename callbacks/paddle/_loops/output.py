"""What an `Experiment` writes to: its run's folder, text log and visualizer."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path

from runcast import Run
from runcast.callbacks.paddle._store import Record
from runcast.callbacks.writer import SummaryWriter, _also_takes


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


class Visualizer(SummaryWriter):
    """Also takes the keywords of VisualDL's `LogWriter`. The default step is the iteration."""

    def __init__(self, run: Run, iteration: Callable[[], int]) -> None:
        super().__init__(run=run)
        self._iteration = iteration

    add_scalar = _also_takes(step="global_step")(SummaryWriter.add_scalar)
    add_image = _also_takes(step="global_step", img="img_tensor")(SummaryWriter.add_image)
    add_figure = _also_takes(step="global_step")(SummaryWriter.add_figure)
    add_audio = _also_takes(step="global_step", audio_array="snd_tensor")(SummaryWriter.add_audio)
    add_text = _also_takes(step="global_step")(SummaryWriter.add_text)
    add_histogram = _also_takes(step="global_step", buckets="bins")(SummaryWriter.add_histogram)
    add_pr_curve = _also_takes(step="global_step")(SummaryWriter.add_pr_curve)

    def _at(self, step: int | None) -> int | None:
        given = super()._at(step)
        return self._iteration() if given is None else given
