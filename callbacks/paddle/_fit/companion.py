"""The base of the callbacks that work beside a `RunCallback`, or beside a given run."""

from __future__ import annotations

from paddle.callbacks import Callback

from runcast import Run
from runcast.callbacks.paddle._fit.callback import Logs, RunCallback, callbacks_of_fit


class Companion(Callback):
    """It counts steps and epochs as `RunCallback` does, whichever of the two comes first."""

    def __init__(self, run: Run | None) -> None:
        Callback.__init__(self)
        self._run = run
        self._step = 0
        self._epoch = -1
        self._has_begun = False

    def on_train_begin(self, logs: Logs = None) -> None:
        self._has_begun = False

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        # Only now has every callback had its `on_train_begin`.
        if not self._has_begun:
            self._has_begun = True
            if partners := self._partners():
                self._step, self._epoch = partners[0]._origin
            elif self._run is not None:
                self._step = max(self._step, self._run.last_step or 0)
        self._epoch += 1

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        self._step += 1

    def _partners(self) -> list[RunCallback]:
        return [c for c in callbacks_of_fit(self.params) if self._run in (None, c.run)]

    def _runs(self) -> list[Run]:
        return [self._run] if self._run else list(dict.fromkeys(c.run for c in self._partners()))
