"""A template for hand-written Paddle loops, in the manner of Parakeet's `ExperimentBase`."""

from __future__ import annotations

import contextlib
import logging
import numbers
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import paddle
import yaml

from runcast import Run, RuncastError
from runcast.adapter import Backends, LogModel, status_after
from runcast.backend import replacing
from runcast.callbacks._helpers import HeldSignals, StrPath, to_hparams, warn
from runcast.callbacks.paddle._config import configured_adapter, lookup
from runcast.callbacks.paddle._loops import output as _output
from runcast.callbacks.paddle._loops import parallel as _parallel
from runcast.callbacks.paddle._loops import steps as _steps
from runcast.callbacks.paddle._store import SUFFIXES, Record, files_of
from runcast.callbacks.writer import SummaryWriter
from runcast.events import Status

_END = object()


class Experiment:
    """A base class for a hand-written Paddle loop, which validates, saves and resumes.

    Define `setup_model`, `setup_dataloader`, `train_batch` and `valid`, and then call `setup` and
    `run`. It also saves on Ctrl-C and SIGTERM, and a resume continues the run that saved the
    checkpoint. That `Run` is `tracker`. You can call it, `visualizer` and `logger` on every rank.

    `setup` calls Parakeet's small hooks too. An override of one may set `output_dir`,
    `checkpoint_dir`, `visualizer` or `logger`, also on rank zero alone.

    Args:
        config: Has `training.max_iteration`, `valid_interval` and `save_interval`. A section
            `runcast` may give the arguments of `Run`.
        args: Has `output`, and may have `device`, `nprocs` and `checkpoint_path`.
        backends: As for `Run`.
        run: An existing run to report to. It is left open.
        log_model: True uploads the last save, "all" each, and "reference" records where each is.
        keep: Have the trackers keep only this many checkpoints.
        options: The other arguments of `Run`. `dir` is by default `runs` in the output folder.

    Example::

        class Mine(Experiment):
            def setup_dataloader(self):
                self.train_loader = loader

            def setup_model(self):
                self.model = network

            def train_batch(self):
                self.visualizer.add_scalar("train/loss", update(self.read_batch()))

            def valid(self): ...

        Mine.launch(config, args)
    """

    model: Any = None
    optimizer: Any = None
    scaler: Any = None
    train_loader: Any = None
    valid_loader: Any = None

    def __init__(
        self,
        config: Any,
        args: Any,
        backends: Backends = None,
        *,
        run: Run | None = None,
        log_model: LogModel = False,
        keep: int | None = None,
        **options: Any,
    ) -> None:
        self.config, self.args = config, args
        self.iteration = self.epoch = 0
        self.iterator: Iterator[Any] = iter(())
        _schedule_of(config)  # A wrong one raises before anything is set up.
        output = lookup(args, "output")
        if not output and type(self).setup_output_dir is Experiment.setup_output_dir:
            raise ValueError("args.output is missing. Set it to the folder for logs and saves.")
        self.output_dir = _absolute(output or ".")
        self.checkpoint_dir = self.output_dir / "checkpoints"
        self._start, self._resumed = self._find_start()
        given = options.get("dir") or lookup(config, "runcast.dir") or os.environ.get("RUNCAST_DIR")
        self._places_run = run is None and not given
        if self._places_run:
            options["dir"] = _output.runs_folder(self.output_dir, self._start, self._resumed)
        options["backends"] = backends
        self._adapter = configured_adapter(config, run, log_model, keep, **options)
        self.tracker = self._adapter.run
        """The `Run` that it reports to."""
        self._first_id = self.tracker.id
        self._choose_run()
        self._own_handlers: list[logging.Handler] = []
        self._saved_at = 0
        self._batch: Any = _END
        self._signals = HeldSignals()

    @classmethod
    def launch(cls, config: Any, args: Any, *more: Any, **named: Any) -> None:
        """Create the experiment, set it up and run it, in `args.nprocs` processes.

        If a launcher has already started the processes, it starts no more.

        Args:
            config: As for the constructor.
            args: As for the constructor.
            *more: The constructor's further arguments.
            **named: Its keyword arguments.
        """
        work = (cls, (config, args, *more), named)
        if (count := lookup(args, "nprocs", 1)) > 1 and not _parallel.has_peers():
            _parallel.spawn(_work, work, count, cpu=lookup(args, "device") == "cpu")
        else:
            _work(*work)

    def setup_model(self) -> None:
        """Set `model`, and `optimizer` and `scaler` if there are any. Those three are saved."""
        raise NotImplementedError(f"{type(self).__name__} must define setup_model.")

    def setup_dataloader(self) -> None:
        """Set `train_loader`, and whatever `valid` reads."""
        raise NotImplementedError(f"{type(self).__name__} must define setup_dataloader.")

    def train_batch(self) -> None:
        """Make one update from `read_batch()`. `iteration` is 1 in the first call."""
        raise NotImplementedError(f"{type(self).__name__} must define train_batch.")

    def valid(self) -> None:
        """Validate. It is called on every rank."""
        raise NotImplementedError(f"{type(self).__name__} must define valid.")

    @property
    def parallel(self) -> bool:
        """Whether the job has several ranks."""
        return _parallel.has_peers()

    @property
    def rank(self) -> int:
        """This process's global rank."""
        return int(paddle.distributed.get_rank())

    def setup(self) -> None:
        """Prepare the device, the output folder and logging, and then the data and the model."""
        _parallel.take_place(lookup(self.args, "device"), lookup(self.args, "nprocs", 1))
        if self.parallel:
            self.init_parallel()
        _parallel.join()  # The loop needs the other ranks, whatever was overridden.
        self._choose_folders(self.setup_output_dir)
        self.dump_config()
        self.setup_visualizer()
        if not hasattr(self, "visualizer"):  # The override may be for rank zero alone.
            Experiment.setup_visualizer(self)
        self.setup_logger()
        if not hasattr(self, "logger"):
            Experiment.setup_logger(self)
        self._choose_folders(self.setup_checkpointer)
        own = self._adapter.folder_for_saves(self.checkpoint_dir, "*.pdparams")
        if own != os.fspath(self.checkpoint_dir):
            self.checkpoint_dir = Path(own)
        _parallel.check_same_start(self._resumed.step if self._resumed else 0)
        self.tracker.log_hparams(self.config)
        self.tracker.log_hparams({"args": self.args})
        self.setup_dataloader()
        self.setup_model()

    def init_parallel(self) -> None:
        """Join the other ranks. It is called only if `parallel`."""
        _parallel.join()

    def setup_output_dir(self) -> None:
        """Create `output_dir`. If an override sets another, checkpoints and the run go there."""
        _absolute(self.output_dir).mkdir(parents=True, exist_ok=True)

    def dump_config(self) -> None:
        """Write `config.yaml` into `output_dir`, on rank zero. A fork adds its id to the name."""
        if self.rank == 0:
            path = _absolute(self.output_dir) / "config.yaml"
            if path.exists() and self._adapter.parent_id:
                path = path.with_stem(f"config-{self.tracker.id}")
            plain = to_hparams(self.config, warn)
            with replacing(path) as file:
                file.write(yaml.safe_dump(plain, sort_keys=False, allow_unicode=True).encode())

    def setup_visualizer(self) -> None:
        """Set `visualizer`, to a writer that reports to `tracker`."""
        self.visualizer = _output.Visualizer(self.tracker, lambda: self.iteration)

    def setup_logger(self) -> None:
        """Set `logger`, to one that writes `worker_<rank>.log` in `output_dir`."""
        self.logger = _output.worker_logger(_absolute(self.output_dir), self.rank)
        self._own_handlers = list(self.logger.handlers)

    def setup_checkpointer(self) -> None:
        """Create `checkpoint_dir`. If an override sets another, saving and resuming use that."""
        _absolute(self.checkpoint_dir).mkdir(parents=True, exist_ok=True)

    def run(self) -> None:
        """Resume if there is a checkpoint, train to `max_iteration`, and end the run."""
        if self.model is None or not hasattr(self, "logger"):
            raise RuncastError("Call setup() before run(), and set self.model in setup_model.")
        try:
            self.resume_or_load()
            self.train()
        except BaseException as error:
            if (status := status_after(error)) == "failed":
                self.logger.exception("Failed after iteration %d.", self.iteration)
            self._end(status)
            raise
        self._end("finished")

    def train(self) -> None:
        """The loop itself, from the current iteration to `max_iteration`. `run` calls it."""
        last, *intervals = _schedule_of(self.config)  # `setup_model` may have changed it.
        self._signals = HeldSignals()
        self._adapter.prepare()
        self._adapter.set_loss_scaling(self.scaler is not None)
        with self._signals as signals:
            try:
                while self.iteration < last:
                    if _parallel.agree_to_stop(signals):
                        break
                    self._iterate(*intervals)
            except BaseException as error:
                if signals.explain(error):
                    self._save_if_new()
                    self._end("interrupted")
                raise
            self._save_if_new()
            if _parallel.agree_to_stop(signals):
                self.logger.info("Interrupted at iteration %d.", self.iteration)
                self._end("interrupted")
                _parallel.wait_for_all()  # A launcher kills the rest as soon as one rank dies.

    def read_batch(self) -> Any:
        """The next batch of `train_loader`, which starts over whenever it runs out."""
        try:
            self._batch = self._next_batch()
        except Exception:
            # The signal has killed this rank's workers. The others wait for its gradients.
            if not (self.parallel and self._signals.received and self._batch is not _END):
                raise
        return self._batch

    def new_epoch(self) -> None:
        """Start the next pass over `train_loader`, and tell its sampler the epoch."""
        self.epoch += 1
        sampler = getattr(self.train_loader, "batch_sampler", None)
        if set_epoch := getattr(sampler, "set_epoch", None):
            set_epoch(self.epoch)
        self.iterator = iter(self.train_loader)

    def save(self) -> None:
        """Write `step-<iteration>` into `checkpoint_dir`, on rank zero."""
        self._saved_at = step = self.iteration
        if self.rank != 0:
            return
        record = Record.at(self._adapter.resume_point(step), f"step-{step}", self.epoch)
        self._adapter.save()  # A resume will not log again what came before.
        prefix = _absolute(self.checkpoint_dir) / record.name
        _steps.save(prefix.parent, record, self._parts())
        self.logger.info("Saved %s.", prefix)
        files = [*files_of(str(prefix)), f"{prefix}.json"]
        self._adapter.checkpoints.add(files, step, metadata={"epoch": self.epoch}, immutable=True)

    def resume_or_load(self) -> None:
        """Load `args.checkpoint_path`, or else the newest checkpoint if there is one."""
        start, self._start = self._start, None  # A second `run` goes on from where it is.
        if start is None or (record := self._resumed) is None:
            return
        for suffix in _steps.load(start, self._parts()):
            self.logger.warning("There is no %s%s, so that part starts afresh.", start, suffix)
        self.iteration = self._saved_at = record.step
        self.epoch, self.iterator = record.epoch, iter(())
        if point := record.resume_point:
            self._adapter.rewind_to(point)
        self.logger.info("Loaded %s, of iteration %d.", start, record.step)

    def _choose_folders(self, hook: Callable[[], None]) -> None:
        """Call a hook that may set the folders, and have the resume and the run follow them."""
        output, checkpoints = self.output_dir, self.checkpoint_dir
        hook()
        self.output_dir = _parallel.own_or_first(self.output_dir, unset=output)
        self.checkpoint_dir = _parallel.own_or_first(self.checkpoint_dir, unset=checkpoints)
        if self.checkpoint_dir is checkpoints and _absolute(self.output_dir) != _absolute(output):
            self.checkpoint_dir = _absolute(self.output_dir) / "checkpoints"
        _absolute(self.output_dir).mkdir(parents=True, exist_ok=True)
        self._start, self._resumed = self._find_start()
        self._choose_run()

    def _find_start(self) -> tuple[Path | None, Record | None]:
        chosen, folder = lookup(self.args, "checkpoint_path"), _absolute(self.checkpoint_dir)
        start = _steps.find(chosen) if chosen else _steps.latest_in(folder)
        return start, _steps.describe(start) if start else None

    def _choose_run(self) -> None:
        """The checkpoint's run, or else the new one. A run that has a folder stays in it."""
        adapter, run = self._adapter, self.tracker
        runs = _output.runs_folder(_absolute(self.output_dir), self._start, self._resumed)
        project_dir = runs / run.dir.parent.name
        point = self._resumed.resume_point if self._resumed else None
        if not run.dir.exists():
            adapter._cancel_fork()
        if point is None or point["id"] != run.id:
            adapter.switch_to(self._first_id)  # An earlier choice may have been another folder's.
        if point:
            if self._places_run:
                point["dir"] = str(project_dir / point["id"])
            adapter.continue_run(point)
            if adapter.parent_id == point["id"]:  # A fork belongs with its own output.
                project_dir = _absolute(self.output_dir) / "runs" / project_dir.name
        if self._places_run and not run.dir.exists():
            adapter.switch_to(run.id, project_dir / run.id)

    def _next_batch(self) -> Any:
        if (batch := next(self.iterator, _END)) is _END:
            self.new_epoch()
            if (batch := next(self.iterator, _END)) is _END:
                raise RuncastError("train_loader is empty. It must give batches in every epoch.")
        return batch

    def _iterate(self, valid_interval: int, save_interval: int) -> None:
        self.iteration += 1
        try:
            self.train_batch()
        except BaseException:
            self.iteration -= 1  # It does not count as done.
            raise
        if valid_interval and self.iteration % valid_interval == 0:
            self.valid()
        if save_interval and self.iteration % save_interval == 0:
            self._save_if_new()

    def _save_if_new(self) -> None:
        if self._saved_at != self.iteration:
            self.save()
            self._saved_at = self.iteration  # Also where `save` is overridden.

    def _parts(self) -> _steps.Parts:
        return dict(zip(SUFFIXES, (self.model, self.optimizer, self.scaler), strict=True))

    def _end(self, status: Status) -> None:
        # A stock writer holds its records back, and a signal is about to end the process.
        writer: Any = getattr(self, "visualizer", None)
        if hasattr(writer, "flush") and not isinstance(writer, SummaryWriter):
            with contextlib.suppress(OSError):  # Its owner has closed it.
                writer.flush()
        self._adapter.close(status)
        for handler in self._own_handlers:
            handler.close()  # A later line opens the file again.


def _schedule_of(config: Any) -> list[int]:
    counts = []
    for name in ("max_iteration", "valid_interval", "save_interval"):
        value = lookup(config, path := f"training.{name}")
        if not isinstance(value, numbers.Real) or not float(value).is_integer() or value < 0:
            found = "missing" if value is None else repr(value)
            raise ValueError(f"config.{path} is {found}. Set it to a whole number, 0 or more.")
        counts.append(int(float(value)))
    return counts


def _absolute(folder: StrPath) -> Path:
    """An override's folder stays as it was set, since its own code may need a `str`."""
    return Path(folder).expanduser().absolute()


def _work(kind: type[Experiment], arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
    experiment = kind(*arguments, **named)
    experiment.setup()
    experiment.run()
