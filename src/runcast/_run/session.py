"""One stretch of a run in one process: from its opening to its end."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator

from runcast._config.environment import CAPTURED
from runcast._delivery import notifying
from runcast._delivery.cursor import MIRROR
from runcast._delivery.manager import DeliveryManager, sync_command
from runcast._delivery.process import call_in_shared_process
from runcast._errors import RunInUseError, describe, log, say, say_once
from runcast._files import delete
from runcast._hooks.console import ConsoleCapture
from runcast._hooks.imports import import_safely
from runcast._machine.load import call_here, sample_until_closed
from runcast._origin.command import agents
from runcast._run.alerts import SilenceWatch
from runcast._run.closing_lines import closing_lines
from runcast._run.inputs import SessionInputs, read_or_make_info, specs_of_job
from runcast._run.media_queue import MediaQueue
from runcast._run.other_writers import Attachment, OtherWriters
from runcast._run.source import source_of
from runcast._status import status_after
from runcast._stopping import Stopping
from runcast._store import merging
from runcast._store.appender import JournalAppender, report_disk_error
from runcast._store.curves import Indexer
from runcast._store.folder import RunFolder, write_labels
from runcast._store.journal import encode, make_durable
from runcast._store.last_lines import LastLines
from runcast._store.spare import SpareFolder
from runcast._store.writer import WriterInfo, WriterLock
from runcast._threads import Notifier, deadline_in, start_thread
from runcast.events import (
    Console,
    End,
    Event,
    Failure,
    Relabel,
    Start,
    Status,
    SystemSample,
)

TIMER_SECONDS = 5.0

_CONSOLE_SECONDS = 1.0


class RunSession:
    """Owns all that an open run holds: its writer lock, journal, media queue, timer and delivery.

    It is built under the run's lock, and any thread may `close` it. Its own threads are
    `runcast-timer`, `runcast-system` and `runcast-stop`. In a child or an attached process it only
    appends, as another holds and ends the run.
    """

    def __init__(
        self,
        inputs: SessionInputs,
        owner_token: str | None,
        on_settled: Callable[[RunSession], None],
        *,
        ends_as: Status | None = None,
    ) -> None:
        """Take the run, and record its start.

        Args:
            owner_token: None in a child or an attached process.
            on_settled: Called once exit has nothing of this session to wait for.
            ends_as: For when no exit hook is left to end the run. Its end is then recorded with
                its start, and nothing is done in the background.
        """
        settings, folder, errors = inputs.settings, inputs.folder, inputs.errors
        self.folder = folder
        self.close_timeout = settings.close_timeout
        self.is_open = True
        self.has_children = settings.attached_to is not None
        """Whether other processes move the run's step too."""
        self.delivery: DeliveryManager | None = None
        self._inputs, self._lock, self._errors = inputs, inputs.lock, errors
        self._on_settled = on_settled
        self.status = ends_as
        """How it ended."""
        self._synced_size = 0
        self._owes_closing_lines = bool(owner_token) and ends_as is None
        self._was_missing = False
        self._is_written = False
        """Whether the session has ended, and its last media item is in the journal."""
        self._closed = Notifier()
        self._tasks: set[Callable[[], None]] = set()
        self._task_ended = Notifier()
        self._indexer = Indexer(folder.journal)
        self._console: ConsoleCapture | None = None
        self._turn = threading.RLock()
        self._lines: LastLines | None = None
        self._silence = SilenceWatch()
        self._arguments = None
        if settings.is_rerun_by_agents and "arguments" in settings.capture:
            self._arguments = agents().ArgumentFeed(
                settings.config_files if "configs" in settings.capture else None
            )
        self._writer = self._others = self._attachment = None
        if owner_token:
            left_out = [name for name in CAPTURED if name not in settings.capture]
            self._writer = WriterLock(folder, owner_token, settings.allows_stop, left_out)
            self._others = OtherWriters(
                folder, self._writer, self._append, inputs.report_folders, settings.mirror
            )
        self._specs = (
            specs_of_job(inputs) if self._writer and ends_as is None else settings.backends
        )
        self._info = read_or_make_info(inputs)  # It refuses a newer format, which stays untouched.
        with contextlib.ExitStack() as turn, contextlib.ExitStack() as undo:
            if self._writer:
                last_job = WriterInfo.read(folder)
                self._take_folder(self._writer)
                undo.callback(self._writer.release)
                is_shared = folder.attached.exists() or folder.last_lines.exists()
                if is_shared and turn.enter_context(merging.turn_to_merge(folder)):
                    merging.take_leftovers(folder, last_job)
            elif settings.attached_to:
                folder.read_info()  # It raises if the run has been deleted since.
                self._attachment = Attachment(folder, settings)
                self._lines = self._attachment.lines
                undo.callback(self._lines.close)
            journal = self._attachment.journal if self._attachment else folder.journal
            self.appender = JournalAppender(folder, journal, inputs.pending, errors)
            undo.callback(self.appender.close)
            self.media = MediaQueue(errors, in_background=ends_as is None)
            undo.callback(self.media.close, lambda: None)
            inputs.index.catch_up(folder.journal)
            if self._writer:
                options = {spec.name: spec.public_options() for spec in self._specs}
                end = encode(End(time.time(), ends_as)) if ends_as else b""
                self.appender.append(encode(Start(time.time(), options)) + end)
            undo.pop_all()

    def start(self, console: ConsoleCapture | None) -> None:
        """Start the background work. If Ctrl-C cuts it short, the next log call starts afresh."""
        log.debug("opened %s%s", self.folder.path, "" if self._writer else " in a child process")
        self._console = console
        self._inputs.index.catch_up(self.folder.journal)
        try:
            if self.status is None:
                self._start_background_work()
        except BaseException as error:
            self.close(status_after(error), deadline_in(0))
            raise
        finally:
            is_later = self.delivery is None or self._inputs.settings.delivery == "later"
            if self._writer and is_later and self._inputs.settings.backends:
                say_once(f"to deliver this run: {sync_command(self.folder)}")

    def watch_for_stop(self, stopping: Stopping) -> None:
        if self.is_open and self.status is None and not stopping.request:
            watching = (self.folder, self._closes_within, lambda: self.has_children)
            start_thread("stop", lambda: stopping.watch(*watching), self._errors)

    def submit(self, what: str, size: int, make_event: Callable[[RunFolder], Event]) -> None:
        """Append what `make_event` returns in the background. Hold the run's lock."""

        def encode_and_append() -> None:
            if not self.restore_folder():
                self._inputs.pending.dropped += 1
                return
            try:
                record = encode(make_event(self.folder))
            except OSError as error:
                self._inputs.pending.dropped += 1
                report_disk_error(self._errors, self.folder, error)
                return
            with self._lock:
                if not self._is_written:
                    self.appender.append(record)

        self.media.submit(what, size, encode_and_append)

    def start_task(self, name: str, work: Callable[[], None]) -> None:
        """Do some work in a thread of its own, for which `close` waits until its deadline."""

        def run() -> None:
            try:
                work()
            finally:
                self._tasks.discard(work)
                self._task_ended.notify()

        self._tasks.add(work)
        if not start_thread(name, run, self._errors):
            run()

    def relabel(self, change: Relabel) -> None:
        """Hold the run's lock."""
        self.restore_folder()
        self.appender.append(encode(change))
        self._info = write_labels(self.folder, change)

    def record_arguments(self) -> None:
        """Those that were parsed since the run opened."""
        with self._lock:
            for event in self._arguments.new() if self._arguments and self.is_open else ():
                self.appender.append(encode(event))

    def sync(self) -> None:
        """Get what is in the journal, or pending, onto the disk."""
        if not self.restore_folder():
            self._report_unreachable("it is gone")
            return
        with self._lock:
            if not self._is_written:
                self.appender.append(None)
        self._change_disk()
        try:
            make_durable(self.appender.path)
        except OSError as error:
            report_disk_error(self._errors, self.folder, error)

    def merge(self) -> None:
        """Take what attached processes have logged."""
        with self._errors.surviving("take what was attached"), self._taking_turn():
            is_behind = self._inputs.pending.records or self.appender.spare
            if self._others and self.is_open and not is_behind:
                self._others.merge()

    def close(
        self,
        status: Status,
        deadline: float,
        failure: Failure | None = None,
        *,
        is_forced: bool = False,
    ) -> None:
        """End the run. Queued media that misses the deadline follows, and then delivery ends.

        Calling it again completes a call that Ctrl-C has cut short, and else does nothing.
        """
        self.media.wait(deadline)
        own, of_others = [failure] if failure else [], []
        if self.is_open:
            self._tick()
            self._record_console(is_last=True)
            with self._errors.surviving("ask the job's other processes how they have ended"):
                if self._others:
                    known = [f for f in self._inputs.index.failures if not f.attached] + own
                    since = time.time() - self._silence.seconds
                    of_others = self._others.ending(status, known, since, is_forced=is_forced)
        with self._lock:
            if self.is_open:
                for event in (*of_others, *own):
                    self.appender.append(encode(event))
                status = "failed" if any(type(e) is Failure for e in of_others) else status
                if self._writer:
                    self.appender.append(encode(End(time.time(), status)))
                self.status, self.is_open = status, False
                if self._lines and not self._attachment:
                    self._lines.close()
                if self._others:
                    self._others.clear()
            if self._writer:
                self._writer.release()
        log.debug("ended %s as %s", self.folder.path, self.status)
        self._closed.notify()
        self.media.close(when_empty=self._finish_writing)
        self._task_ended.wait_for(lambda: not self._tasks, deadline)

    def wait_for_delivery(self, deadline: float) -> None:
        """After `close`. It tells the user what has not arrived by then, once."""
        if self.delivery:
            self.delivery.wait(deadline)
        if self._attachment:
            with self._errors.surviving("deliver what was attached"):
                self._attachment.wait_for_delivery(deadline)
        self._update_index(deadline)
        self.say_how_it_went()
        self._check_settled()

    def give_up_media(self, deadline: float) -> None:
        """After `close`, when the process is about to end."""
        self.close(self.status or "failed", deadline)
        if left := self.media.discard():
            say(f"out of time: {left} images or other media items were dropped before encoding.")

    def restore_folder(self, *, only_if_in_use: bool = False) -> bool:
        """If the folder was deleted, make it again from the journal that is still open.

        With `only_if_in_use`, a folder that was deleted after the last log call stays deleted, as
        the user probably wants. Returns whether the folder is the run's.
        """
        if self.appender.is_in_place() and self.folder.exists():
            self._was_missing = False
            return True
        was_missing, self._was_missing = self._was_missing, True
        if only_if_in_use and not was_missing:
            return False  # The deletion may be under way, and would trip over a new file.
        with self._lock:
            if not self.is_open:
                return False
            try:
                if self.folder.exists() and self.folder.journal.exists():
                    self.appender.reopen()
                    return True
                if not (self.appender.is_in_place() or self.appender.is_deleted()):
                    raise FileNotFoundError("it has been moved")
                if only_if_in_use and not self.appender.was_written_since_deletion():
                    return False
                if self._writer:
                    self._take_folder(self._writer)
                self.appender.reopen()
            except (OSError, RunInUseError) as error:
                self._report_unreachable(describe(error), error)
                return False
        self._errors.report_later(
            f"{self.folder.path} was deleted while the run was open. Its metrics, text and "
            "hyperparameters are restored. The media and checkpoints that it held are lost."
        )
        return True

    def _change_disk(self) -> None:
        """While the journal cannot be written, servers get the run from a spare folder."""
        appender, delivery = self.appender, self.delivery
        if not (delivery and (appender.spare or self._inputs.pending.records)):
            return
        with self._errors.surviving("use another disk"), self._taking_turn():
            is_needed = not (appender.spare or self.has_children) and delivery.for_servers()
            spare = SpareFolder.of(self.folder) if is_needed else None
            with self._lock:
                if spare and not (appender.spare or self._is_written):
                    appender.use_spare(spare)
                    delivery.move_to(spare)
                elif spare:
                    delete(spare.path)
                elif appender.spare and not self._is_written and appender.leave_spare():
                    delivery.move_to(self.folder)

    def _report_unreachable(self, reason: str, cause: BaseException | None = None) -> None:
        self._errors.report_later(
            f"{self.folder.path} can no longer be accessed ({reason}). The trackers get nothing "
            "more from it. If it was deleted, only what they have received is kept.",
            topic="unreachable",
            cause=cause,
        )

    def _take_folder(self, writer: WriterLock) -> None:
        writer.acquire()
        with contextlib.ExitStack() as undo:
            undo.callback(writer.release)
            if not self.folder.exists():
                self.folder.write_info(self._info)
            undo.pop_all()

    def _start_background_work(self) -> None:
        settings = self._inputs.settings
        if self._arguments:
            with self._errors.surviving("record the script's arguments"):
                for event in self._arguments.first():
                    self.appender.append(encode(event))
        with contextlib.suppress(OSError):  # The journal's own writes report a full disk.
            traces = "signals" in settings.capture
            self._lines = self._lines or LastLines(self.folder.last_lines, traces_crashes=traces)
            if self._console:
                self._console.pass_lines_to(self._lines.write)
        start_thread("timer", self._run_timer, self._errors)
        if self._writer is None or self._others is None:
            return
        self._others.find_ranks()
        specs = [s for s in self._specs if settings.delivery != "later" or s.name == MIRROR]
        if notifying.is_wanted():
            specs.append(notifying.NotificationSpec(notifying.NAME, {"since": time.time()}))
        if specs or settings.delivery != "later":
            self.delivery = DeliveryManager(
                specs,
                self.folder,
                self._errors,
                self._check_settled,
                delivery=settings.delivery,
                close_timeout=settings.close_timeout,
            )
        call = call_in_shared_process if self.delivery and self.delivery.has_child else call_here
        if "system" in settings.capture:
            if call is call_here:
                import_safely("psutil")  # Now, as a thread would take the GIL from several steps.
            sampling = (self._closes_within, self._record_sample, call)
            sample = functools.partial(sample_until_closed, self.folder.path, *sampling)
            start_thread("system", sample, self._errors)
        if "source" in settings.capture:
            backends = [spec.build() for spec in self._specs]
            source = source_of(self._writer.info.origin, backends, settings.capture, call)
            self.submit("the source code", 0, lambda _: source())

    def _closes_within(self, seconds: float) -> bool:
        return self._closed.wait_for(lambda: not self.is_open, deadline_in(seconds))

    def _run_timer(self) -> None:
        while not self._closes_within(TIMER_SECONDS):
            self._tick()
            self._update_index(deadline_in(TIMER_SECONDS / 5))
            step = self._inputs.index.steps.last
            with self._errors.surviving("follow the run's other processes"), self._taking_turn():
                if self._attachment and self.is_open:
                    self._attachment.tick()
                elif self._others and self.is_open and self.appender.is_in_place():
                    self._others.take_samples(step or 0)
                    if seconds := self._silence.look(step):
                        self._inputs.on_silence(seconds)

    def _update_index(self, deadline: float) -> None:
        if self._writer and self.appender.is_in_place():
            with self._errors.surviving("index the journal"):
                self._indexer.update(deadline)

    def _record_sample(self, values: dict[str, float]) -> None:
        # A write would pass for a log call, and so bring back a folder that the user has deleted.
        if self.appender.is_in_place():
            with self._lock:
                if self.is_open and not self._inputs.pending.records:
                    step = self._inputs.index.steps.last or 0
                    self.appender.append(encode(SystemSample(time.time(), step, values)))

    def _tick(self) -> None:
        """Record the console, sync the journal, and publish how far it goes in `writer.json`."""
        with self._errors.surviving("update the run's folder"):
            if not self.restore_folder(only_if_in_use=True):
                return
            self._record_console()
            self.merge()
            with self._lock:
                if not self.is_open:
                    return
                self.record_arguments()
                index, size = self._inputs.index, self.folder.journal_size()
                if self.has_children:
                    index.catch_up(self.folder.journal)
                standing = {"last_step": index.steps.last, "backends": {**index.backends}}
                has_nan = index.has_nan
            has_grown, self._synced_size = size != self._synced_size, size
            if has_grown or self._attachment or self._inputs.pending.records or self.appender.spare:
                self.sync()
            if self._writer and self.is_open and (has_grown or self._writer.is_heartbeat_due):
                with contextlib.suppress(OSError):  # The journal's own writes report a full disk.
                    self._writer.publish(position=size, has_nan=has_nan, **standing)

    def _record_console(self, is_last: bool = False) -> None:
        """Redacting a burst takes long, so the timer does it outside the run's lock."""
        with self._taking_turn():
            if self._console and self.is_open:
                if text := self._console.read(is_last=is_last):
                    self._append(encode(Console(time.time(), text)))
                if self._lines and not is_last and not self._inputs.pending.records:
                    self._lines.clear()
                    self._console.pass_lines_to(self._lines.write)

    @contextlib.contextmanager
    def _taking_turn(self) -> Iterator[None]:
        """An ending waits for what the timer is reading, which must not land after its own."""
        has_turn = self._turn.acquire(timeout=_CONSOLE_SECONDS)
        try:
            yield
        finally:
            if has_turn:
                self._turn.release()

    def _append(self, record: bytes) -> bool:
        """Returns whether it is in the journal."""
        with self._lock:
            if self.is_open:
                self.appender.append(record)
            return self.is_open and not self._inputs.pending.records

    def _finish_writing(self) -> None:
        """After the end and the last media item."""
        if self._is_written:
            return
        with self._errors.surviving("close the journal"):
            self.sync()
            with self._lock:
                self._is_written = True
                self.appender.close()
        self._is_written = True
        if self._attachment:
            self._attachment.lines.close()
        self._inputs.pending.report_loss(self.folder)
        if self._writer and self.status and (self.appender.spare or self._inputs.pending.records):
            with contextlib.suppress(OSError):
                self.folder.mark_of_end(self.status).touch()
        if spare := self.appender.spare:
            say(f"the end of the run is not in its folder. Copy {spare.journal} there to keep it.")
        if self.delivery:
            self.delivery.finish(self.status)
        self._check_settled()

    def say_how_it_went(self) -> None:
        """Once, after `close`."""
        if self._owes_closing_lines and self._is_written and self.status:
            self._owes_closing_lines = False
            with contextlib.suppress(OSError):  # The folder is gone.
                for line in closing_lines(self.folder, self._info, self.status):
                    say(line)

    def _check_settled(self) -> None:
        is_owing = self._attachment and not self._attachment.was_awaited
        if self._is_written and not is_owing and (not self.delivery or self.delivery.is_settled):
            self._on_settled(self)
