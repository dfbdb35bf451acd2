"""What the hooks of every suite need of automatic capture."""

# mypy: implicit-reexport

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from runcast import RuncastWarning
from runcast._autolog.capture import Capture
from runcast._autolog.jobs import job_of_script
from runcast._autolog.writers import writer_at
from runcast._hooks.patches import Around, Call
from runcast._origin.command import agents
from runcast.adapter import status_after
from runcast.callbacks._helpers import SIGTERM_SECONDS, StrPath, to_hparams, warn
from runcast.callbacks.paddle._fit.autolog import giving_way, sharing_a_tracker
from runcast.callbacks.paddle._suites.results import Results, described
from runcast.callbacks.paddle._suites.save_folder import save_at
from runcast.callbacks.paddle._suites.training import TrainingLog

edit_config = agents().edit_config

_WRITERS = ("visualdl", "tensorboardX")


class Suite:
    """Ties one suite's hooks to the capture. They run on the thread that trains.

    After a hook has failed the others do nothing, and the capture goes back to what it sees of
    any script.
    """

    def __init__(self, capture: Capture, title: str) -> None:
        self.capture = capture
        self.patches = capture.patches
        self.log: TrainingLog | None = None
        """That of the training that is under way."""
        self.job: str | None = None
        """What the script does, if it is one of the suite's that do not train."""
        self.results: Results | None = None
        """Those of the evaluation or inference that is under way."""
        self.classes: Sequence[str] = ()
        self._title = title
        self._is_training = False
        self._weights: object = None
        self._place: tuple[str, int] | None = None
        self._shown = 0
        """Outside a training the cap is for all pictures, as a script may predict in a loop."""
        self._has_failed = False
        _show_our_warnings()

    @property
    def is_on(self) -> bool:
        return self.patches.is_on and not self._has_failed and self.capture.run.is_primary

    def configure(self, config: object, name: str | None = None, model: str | None = None) -> None:
        """Record a config, and name the run: `name`, else after the config's file, else `model`."""
        _show_our_warnings()
        # Converted now, since the suites go on to change their configs.
        values = to_hparams(config, warn)
        self.capture.has_suite = True
        if name := name or _name_of_config_file() or model or self.job:
            self.capture.suggest_name(str(name), self.job)
        self.capture.hold(lambda run: run.log_hparams(values))

    def new_log(self) -> TrainingLog:
        log = TrainingLog(self.capture.adapter, self.capture.begin)
        log.classes = self.classes
        return log

    def name_classes(self, names: Iterable[object]) -> None:
        """In the order of their ids."""
        self.classes = list(map(str, names))
        self.capture.saves.metadata = described(self.classes)

    def follow_weights(self) -> None:
        """If the script does not train, its results belong to the weights that it loads last."""

        def loaded(call: Call) -> None:
            if str(path := call.named()["path"]).endswith(".pdparams"):
                self._weights, self._place = path, None

        @contextlib.contextmanager
        def exporting(call: Call) -> Iterator[None]:
            if self.is_on:
                self._settle("export")
            yield

        self.job, paddle = job_of_script(), importlib.import_module("paddle")
        if self.job:
            self.patches.after(paddle, "load", loaded, family="weights")
        if self.job == "export":
            self.patches.around(paddle.jit, "save", exporting, family="export")

    @contextlib.contextmanager
    def gathering(self, report: Callable[[Results], object]) -> Iterator[None]:
        """Surround an evaluation or an inference. `results` stays None if it is not ours to log."""
        is_ours = self.is_on and (self.log or not self._is_training)
        results = self.results = Results(0 if self.log else self._shown) if is_ours else None
        try:
            yield
        finally:
            self.results = None
        if results:
            report(results)

    def report(self, prefix: str, results: Results) -> None:
        """`prefix` begins the keys during a training."""
        if self.log:
            results.log(self.log.adapter.run, prefix, self.log.step)
            return
        self._shown += len(results.pictures)
        if self.job:
            prefix, step = self._settle(self.job)
            results.log(self.capture.run, f"{prefix}/", step)
        else:
            results.log(self.capture.begin(), "test/", None)

    def _settle(self, job: str) -> tuple[str, int]:
        if self._place is None or job == "evaluation":
            save = save_at(str(self._weights)) if self._weights else None
            known_as = (save.fingerprint(), str(save.key_files[0])) if save else ("unknown", "")
            self._place = self.capture.place_results(job, *known_as)
        return self._place

    @contextlib.contextmanager
    def training(self, log: TrainingLog, save_dir: StrPath) -> Iterator[None]:
        """Surround a training whose saves in `save_dir` go through `log`."""
        capture, error = self.capture, None

        def upload_whole_saves() -> None:
            if capture.unfinished_save:
                log.adapter.checkpoints._forget(capture.unfinished_save)
            log.upload()

        self.log, capture.suite_folder = log, Path(os.path.abspath(save_dir))
        capture.before_end.append(upload_whole_saves)
        try:
            yield
        except BaseException as raised:
            error = raised
            raise
        finally:
            self.log, capture.suite_folder = None, None
            if upload_whole_saves in capture.before_end:  # A forked child has none.
                capture.before_end.remove(upload_whole_saves)
                upload_whole_saves()
                capture.adapter.expect(status_after(error))

    @contextlib.contextmanager
    def muting(self, folder: object) -> Iterator[None]:
        """Do not mirror the suite's own writer on this folder, which repeats what we log."""
        before = self.capture.muted
        if not self._has_failed:
            self.capture.muted = before | {writer_at(library, folder) for library in _WRITERS}
        try:
            yield
        finally:
            self.capture.muted = before

    def giving_way(self, loggers: Iterable[Any]) -> contextlib.AbstractContextManager[None] | None:
        """None unless one of these loggers of the user's reports to a tracker of the capture."""
        ours = sharing_a_tracker(self.capture, loggers)
        return giving_way(self.capture, ours) if ours else None

    def around_training(self, owner: object, around: Around) -> None:
        """Hook `owner.train`. If that does not report it, its evaluations are left alone too."""

        @contextlib.contextmanager
        def marking(call: Call) -> Iterator[None]:
            self._is_training = True
            try:
                yield
            finally:
                self._is_training = False

        self.patches.around(owner, "train", around)
        self.patches.around(owner, "train", marking, family="training")

    def guarded(self, hook: Callable[..., object]) -> Callable[..., None]:
        """The hook for the suite to call. It never raises."""

        @functools.wraps(hook)
        def call(*args: Any, **kwargs: Any) -> None:
            if not self.is_on:
                return
            try:
                hook(*args, **kwargs)
            except Exception:  # Whatever it is, the suite must not see it.
                self._has_failed = True
                self.capture.muted, self.capture.suite_folder = set(), None
                with self.patches.guarding(self._title):
                    raise

        return call

    def guard_hooks(self, callback: object) -> None:
        for name in dir(callback):
            if name.startswith("on_"):
                setattr(callback, name, self.guarded(getattr(callback, name)))

    def end_before(self, owner: object, name: str) -> None:
        """End the runs before this signal handler kills the process group."""
        pid = os.getpid()

        @contextlib.contextmanager
        def ending(call: Call) -> Iterator[None]:
            if os.getpid() == pid and self.capture.state.stopping.request:
                raise KeyboardInterrupt  # The group may hold the agent that runs this job.
            if os.getpid() == pid:
                self.capture.interrupt()
            elif os.getppid() == pid:
                # Ctrl-C reaches the loader's workers too. Their parent kills them when it is done.
                time.sleep(SIGTERM_SECONDS + 2)
            yield

        self.patches.around(owner, name, ending)


def _name_of_config_file() -> str | None:
    """A later JSON file on the command line is data, and the name `config` tells nothing."""
    for index, word in enumerate(sys.argv[1:]):
        file = Path(word.rpartition("=")[2])
        if file.suffix in (".yml", ".yaml") or (file.suffix == ".json" and index == 0):
            return None if file.stem == "config" else file.stem
    return None


def _show_our_warnings() -> None:
    """The suites turn all warnings off as they load. What the user has asked of ours holds."""
    ours = [entry for entry in warnings.filters if entry[2] is RuncastWarning]
    if not sys.warnoptions and all(entry[0] == "default" for entry in ours):
        warnings.filterwarnings("default", category=RuncastWarning)


class Tee:
    """Stands in for a loop's writer on the thread that trains, and owns nothing.

    It gives each call to the hook of that name, if any, and to the loop's own writer, if any.
    """

    def __init__(self, suite: Suite, own: Any, **hooks: Callable[..., object]) -> None:
        self._own = own
        self._hooks = {name: suite.guarded(hook) for name, hook in hooks.items()}

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if name in self._hooks:
                self._hooks[name](*args, **kwargs)
            return None if self._own is None else getattr(self._own, name)(*args, **kwargs)

        return call
