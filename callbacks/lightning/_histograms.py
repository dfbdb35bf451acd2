"""Histograms of a model as its optimizer is about to step, for `LogHistograms` and `watch`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from runcast import Run
from runcast.callbacks._helpers import Attendance, check_choice
from runcast.callbacks._watching import HistogramSettings, log_histograms
from runcast.callbacks.lightning._bases import Callback, LentCallback
from runcast.callbacks.lightning._steps import (
    is_accumulating,
    logged_step,
    running_trainer,
    trainer_setting_up,
)

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer
    from torch.optim import Optimizer


class Histograms(HistogramSettings, Callback):
    """Owns which parameters have been logged at this step, on the thread that trains."""

    _runs: list[Run]
    _ranks: Attendance | None = None
    _logged: tuple[int, frozenset[int]] = (-1, frozenset())

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._logged = Histograms._logged

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer
    ) -> None:
        step = logged_step(trainer)
        # DeepSpeed accumulates by itself, so it comes here after every batch.
        if not self._schedule.is_due_after_steps(step + 1) or is_accumulating(trainer):
            return
        name, model = self._watched(pl_module)
        named = list(model.named_parameters(name))
        stepped = [p for group in optimizer.param_groups for p in group["params"]]
        if hasattr(trainer.strategy, "deepspeed_engine"):
            stepped = [p for _, p in named if p.requires_grad]  # Its optimizer has flat copies.
        # With several optimizers, only this one's gradients are those of its own loss.
        done = self._logged[1] if self._logged[0] == step else frozenset()
        due = set(map(id, stepped)) - done
        self._logged = (step, done | due)
        optimizers, total = trainer.optimizers, name and f"/{name}"
        total += f"/optimizer_{optimizers.index(optimizer)}" if len(optimizers) > 1 else ""
        log_histograms(
            self._runs,
            [(key, p) for key, p in named if id(p) in due],
            step,
            total,
            gathers=self._ranks is not None and self._ranks.is_full(),
            scale=_scale(trainer, optimizer),
            **self._options,
        )

    def _watched(self, module: Any) -> tuple[str, Any]:
        """The model, after its name within the trainer's module."""
        return "", module


class _Watch(Histograms, LentCallback):
    """One call of `watch`. It owns whether the graph is yet to be logged."""

    def __init__(self, model: Any, log: str | None, every_n_steps: int, draws: bool) -> None:
        weights, gradients = log in ("parameters", "all"), log in ("gradients", "all")
        super().__init__(every_n_steps, weights=weights, gradients=gradients)
        self.model, self._draws = model, draws

    def lend(self, trainer: Any, run: Run) -> None:
        # Later on, no barrier would follow.
        self._runs, self._ranks = [run], trainer_setting_up() and self._schedule.attend(self)
        self.join(trainer)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *args: Any) -> None:
        if self._draws and self._runs[0].is_primary:
            self._draws, (name, model) = False, self._watched(pl_module)
            inputs = trainer.strategy.batch_to_device(getattr(model, "example_input_array", None))
            self._runs[0].log_graph(f"graph/{name}".rstrip("/"), model, inputs=inputs)

    def _watched(self, module: Any) -> tuple[str, Any]:
        return next((p for p in module.named_modules() if p[1] is self.model), ("", self.model))


class WatchMethod:
    """For a logger with `run`. It owns the calls of `watch`, on the thread that trains."""

    run: Any
    _watchers: tuple[_Watch, ...] = ()

    def watch(
        self, model: Any, log: str | None = "gradients", log_freq: int = 100, log_graph: bool = True
    ) -> None:
        """Log a model's histograms and norms while a `Trainer` fits it, as `LogHistograms` does.

        Args:
            model: The `LightningModule`, or a part of it. A second call for it changes nothing.
            log: "gradients", "parameters", "all" or None.
            log_freq: How often to log, in training steps.
            log_graph: Whether to log its graph, traced if it has an `example_input_array`.
        """
        check_choice("log", log, ("gradients", "parameters", "all", None))
        if all(watcher.model is not model for watcher in self._watchers):
            self._watchers += (_Watch(model, log, log_freq, log_graph),)
            if trainer := running_trainer():
                self._watchers[-1].lend(trainer, self.run)


def _scale(trainer: Trainer, optimizer: Optimizer) -> float | None:
    """What the gradients have yet to be divided by. None if the loss is not scaled."""
    if engine := getattr(trainer.strategy, "deepspeed_engine", None):
        return float(engine.optimizer.loss_scale) if engine.fp16_enabled() else None
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    if scaler is None or not scaler.is_enabled():
        return None
    # Lightning leaves it to a fused optimizer, unless the user has done it. No public name tells.
    stage = scaler._per_optimizer_states.get(id(optimizer), {}).get("stage")
    return 1.0 if getattr(stage, "name", "") == "UNSCALED" else float(scaler.get_scale())
