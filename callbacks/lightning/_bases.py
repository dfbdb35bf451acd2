"""Base classes that both of Lightning's package names accept.

`lightning.pytorch` and `pytorch_lightning` hold the same code but unrelated classes. Deriving from
all that are installed makes the order of the user's imports irrelevant.
"""

# mypy: implicit-reexport

from __future__ import annotations

import contextlib
import importlib
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from runcast import Run
from runcast.callbacks._helpers import Hook, Patches

PACKAGE_NAMES = ("lightning.pytorch", "pytorch_lightning")


def _installed() -> Iterator[Any]:
    for name in PACKAGE_NAMES:
        with contextlib.suppress(ImportError):
            yield importlib.import_module(name)


_PACKAGES = list(_installed())
if not _PACKAGES:
    raise ModuleNotFoundError("Lightning is not installed. Run: pip install 'runcast[lightning]'")

_OWN = {"__module__": __name__}
_witnesses: list[type] = []
"""A class lists its subclasses only weakly."""


def _joined(name: str, of: Callable[[Any], type]) -> type:
    return types.new_class(name, tuple(map(of, _PACKAGES)), {}, lambda body: body.update(_OWN))


if TYPE_CHECKING:
    from lightning.fabric.loggers.tensorboard import TensorBoardLogger as FabricTensorBoardLogger
    from lightning.pytorch import Callback
    from lightning.pytorch.core.saving import save_hparams_to_yaml
    from lightning.pytorch.loggers import Logger
    from lightning.pytorch.loggers import TensorBoardLogger as StockTensorBoardLogger
    from lightning.pytorch.loggers import WandbLogger as StockWandbLogger

    DummyExperiment = object
else:
    Logger = _joined("Logger", lambda package: package.loggers.Logger)
    Callback = _joined("Callback", lambda package: package.Callback)
    DummyExperiment = _joined("Dummy", lambda package: package.loggers.logger.DummyExperiment)
    # The two packages' constructors would call each other, so the second only gets `pass_for`.
    StockTensorBoardLogger = _PACKAGES[0].loggers.TensorBoardLogger
    StockWandbLogger = _PACKAGES[0].loggers.WandbLogger
    FabricTensorBoardLogger = _PACKAGES[0].loggers.tensorboard.FabricTensorBoardLogger
    save_hparams_to_yaml = _PACKAGES[0].core.saving.save_hparams_to_yaml


class LentCallback(Callback):
    """A logger has no hook for each batch, so it lends the trainer a callback for one stage."""

    def join(self, trainer: Any) -> None:
        if self not in getattr(trainer, "callbacks", [self]):
            trainer.callbacks = [self, *trainer.callbacks]

    def teardown(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        trainer.callbacks = [callback for callback in trainer.callbacks if callback is not self]

    on_exception = teardown


def is_model_checkpoint(callback: object) -> bool:
    return any(isinstance(callback, package.callbacks.ModelCheckpoint) for package in _PACKAGES)


def pass_for(name: str, qualifies: Callable[[type], bool]) -> None:
    """Have the classes that qualify count as subclasses of each package's logger of this name.

    `register` would take in all of a class's subclasses. An abstract class also asks each of its
    own subclasses, so one that has no other use answers here.
    """
    hook = classmethod(lambda _, other: qualifies(other) or NotImplemented)
    for stock in (getattr(package.loggers, name) for package in _PACKAGES):
        _witnesses.append(type(stock)(f"_{name}", (stock,), {**_OWN, "__subclasshook__": hook}))


def _give_loggers_log_dir(patches: Patches) -> None:
    """Have `trainer.log_dir` be the `log_dir` of a logger that holds the hook.

    For all but its own two file loggers, Lightning takes `save_dir`, which every run shares.
    LightningCLI would then find the previous run's `config.yaml` there, and abort.
    """

    def wrapping(stock: property) -> property:
        def log_dir(trainer: Any) -> Any:
            if any(trainer.logger is logger for logger in trainer_hook.holders):
                return trainer.strategy.broadcast(trainer.logger.log_dir)
            return stock.__get__(trainer)

        return property(log_dir, doc=stock.__doc__)

    for package in _PACKAGES:
        patches.replace(package.Trainer, "log_dir", wrapping(package.Trainer.log_dir))


def _give_dummies_a_run(patches: Patches) -> None:
    """`fast_dev_run` and the `Tuner` swap a logger for a dummy, whose `run` would be a function."""

    def wrapping(stock: property, dummy: type) -> property:
        def set_loggers(trainer: Any, loggers: Any) -> None:
            if any(logger in trainer_hook.holders for logger in getattr(trainer, "loggers", ())):
                for logger in (logger for logger in loggers or () if type(logger) is dummy):
                    vars(logger)["run"] = Run([], disabled=True, capture=())
            stock.__set__(trainer, loggers)

        return stock.setter(set_loggers)

    for package in _PACKAGES:
        loggers = wrapping(package.Trainer.loggers, package.loggers.logger.DummyLogger)
        patches.replace(package.Trainer, "loggers", loggers)


def _patch_trainers(patches: Patches) -> None:
    _give_loggers_log_dir(patches)
    _give_dummies_a_run(patches)


trainer_hook = Hook(_patch_trainers)
