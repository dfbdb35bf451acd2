"""The `SummaryWriter` API that mxboard, tensorboardX and torch share, for every tracker."""

from __future__ import annotations

from typing import Any

from runcast import Run

__all__ = ["SummaryWriter"]


class SummaryWriter:
    def __init__(self, *, run: Run) -> None:
        self.run = run

    def add_scalar(self, tag: str, scalar_value: Any, global_step: int | None = None) -> None:
        self.run.log_metrics({tag: scalar_value}, global_step)

    def add_text(self, tag: str, text_string: str, global_step: int | None = None) -> None:
        self.run.log_text(tag, text_string, global_step)

    def add_image(self, tag: str, img_tensor: Any, global_step: int | None = None) -> None:
        self.run.log_image(tag, img_tensor, global_step)
