"""Sends a batch so that each event ends up stored, waiting or given up, and holds back no other."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from runcast import events
from runcast.backend import Context, flatten
from runcast.events import Event
from runcast.integrations._common import only, parent_of
from runcast.integrations.clearml._api import RefusedError, StoreError, TaskLostError
from runcast.integrations.clearml._plots import Surfaces
from runcast.integrations.clearml._reports import Reports
from runcast.integrations.clearml._target import Report, Target

Reported = list[tuple[Event, Report]]

_WITH_FILES = (events.Media, events.Upload)
_LINES = (events.Console, events.Failure)
_OF_TASK = (events.Hparams, events.Arguments, events.Source, events.Relabel)


class Sender:
    """Owns what is known of earlier tries at one task. Only the backend's thread uses it."""

    def __init__(self, context: Context, target: Target) -> None:
        self._context, self._target = context, target
        self._reports = Reports(context, target)
        self._summary: Mapping[str, float] = {}
        self._may_repeat_console = True
        """An earlier try may have got further than the cursor, and a line is never overwritten."""
        self.written, self._scanned = context.position, 0
        self._latest: dict[str | None, Event] = {}
        """Up to `_scanned`: the last artifact of each name, and under None the last source."""
        self._tries: Counter[int] = Counter()
        self._surfaces: Surfaces | None = None
        """None until one is needed, since that reads the journal."""

    def write(self, batch: Sequence[Event]) -> None:
        self.written = batch[-1].position
        self._send(batch)
        state = self._context.state
        for event in batch:
            if isinstance(event, events.Rewind):
                self._surfaces = None
            elif isinstance(event, events.Histogram):
                state["owes_surfaces"] = True
                if self._surfaces:
                    self._surfaces.add(event)
            if isinstance(event, (events.Point, events.End)):
                state["last_time"] = event.time

    def send_surfaces(self) -> None:
        """Now and then, and not for each histogram, since each holds its whole series."""
        if self._context.state.get("owes_surfaces"):
            self._surfaces = self._surfaces or Surfaces(self._context.history(self.written))
            for rows in self._surfaces.changed():
                self._send_samples([(rows[-1], r) for r in self._reports.of_histograms(rows)])
            self._surfaces.mark_sent()
            self._context.state["owes_surfaces"] = False

    def write_summary(self, values: Mapping[str, float]) -> None:
        state = self._context.state
        if stale := [name for name in state.get("summary", ()) if name not in values]:
            self._context.notice(
                f"a resume has dropped the points behind {stale[0]!r}, and ClearML cannot delete "
                "a value, so it shows the old one until that metric is logged again."
            )
        state["summary"] = list(values)
        changed = {name: v for name, v in values.items() if v != self._summary.get(name)}
        try:
            if reports := list(self._reports.of_summary(changed)):
                self._target.send_summary(reports)
        except RefusedError as error:
            self._context.refused("the summary", str(error))
        self._summary = values

    def resend(self, batch: Sequence[Event]) -> None:
        # The core paces these tries itself.
        self._target.resume_uploads()
        self._may_repeat_console = True
        batch = [event for event in batch if not self._is_replaced(event)]
        self._send(batch)
        self._may_repeat_console = True
        if any(isinstance(event, events.Histogram) for event in batch):
            self._surfaces, self._context.state["owes_surfaces"] = None, True
            self.send_surfaces()

    def _send(self, batch: Sequence[Event]) -> None:
        if any(isinstance(event, (*_WITH_FILES, *_LINES, *_OF_TASK)) for event in batch):
            # The server takes a model even for a published task, and these would not be
            # overwritten when a task that was reset gets the run again.
            self._target.check()
        self._send_hparams(only(events.Hparams, batch))
        self._send_each(only(events.Arguments, batch), self._target.set_arguments)
        self._send_rows(scalars := self._reported(batch, events.Scalars))
        if scalars:
            self._target.note_training()
        self._send_each(only(events.Source, batch), self._target.set_source)
        self._send_each(only(events.Fork, batch), self._send_fork)
        self._send_each(only(events.Relabel, batch), self._target.relabel)
        samples = (event for event in batch if isinstance(event, events.SystemSample))
        unseen = [sample for sample in samples if sample.node or not self._target.has_monitor]
        self._send_rows(self._reported(unseen, events.SystemSample))
        # The SDK or the agent reports the console of a task of theirs.
        if not self._target.is_theirs and (lines := self._reported(batch, _LINES)):
            with self._item(*(event for event, _ in lines)):
                self._send_console(lines)
        files = [event for event in batch if isinstance(event, _WITH_FILES)]
        # A store is paused once two files have hung, so the same two must not always go first.
        self._send_files(sorted(files, key=lambda event: self._tries[event.position]))

    def _reported(
        self, batch: Sequence[Event], kind: type[Event] | tuple[type[Event], ...]
    ) -> Reported:
        return [(e, report) for e in batch if isinstance(e, kind) for report in self._reports.of(e)]

    def _send_each(self, batch: Sequence[Event], send: Callable[[Any], None]) -> None:
        for event in batch:
            with self._item(event):
                send(event)

    def _send_fork(self, fork: events.Fork) -> None:
        """Not as the task's own `parent`, which says whose clone it is."""
        fields = parent_of(fork, "clearml")
        self._target.add_details({f"fork_{name}": str(v) for name, v in fields.items()})

    def _send_hparams(self, batch: Sequence[events.Hparams]) -> None:
        """Only the names that they give, so that a value that is too large blocks no later one."""

        def send(*some: events.Hparams) -> None:
            names = {name for event in some for name in flatten(event.values)}
            current = flatten(self._context.hparams)
            self._target.set_parameters({name: v for name, v in current.items() if name in names})

        if len(batch) > 1:
            with contextlib.suppress(OSError):
                send(*batch)
                return
        self._send_each(batch, send)

    def _send_rows(self, rows: Reported) -> None:
        """Any failure but a refusal is taken for the whole server's, and so is raised."""
        try:
            if rows:
                self._target.send([report for _, report in rows])
        except RefusedError as error:
            if len(rows) == 1:
                self._context.give_up(rows[0][0], str(error))
                return
            # Halving it costs only the reports that are to blame.
            self._send_rows(rows[: len(rows) // 2])
            self._send_rows(rows[len(rows) // 2 :])
        except OSError:
            self._target.check()  # If the task is gone or published, this says so.
            raise

    def _send_console(self, lines: Reported) -> None:
        if self._may_repeat_console:
            times = [report["timestamp"] for _, report in lines]
            there = self._target.console(min(times), max(times))
            lines = [(e, r) for e, r in lines if (r["timestamp"], r["msg"]) not in there]
        if lines:
            self._may_repeat_console = True
            self._target.send([report for _, report in lines])
            self._may_repeat_console = False

    def _send_files(self, batch: Sequence[Event]) -> None:
        samples: Reported = []
        for event in batch:
            with self._item(event):
                match event:
                    case events.Media():
                        samples += [(event, report) for report in self._reports.of(event)]
                    case events.Checkpoint():
                        self._target.add_model(event)
                    case events.Artifact():
                        self._target.add_artifact(event)
                    case events.InputModel():
                        self._target.add_input_model(event)
        self._send_samples(samples)

    def _send_samples(self, samples: Reported) -> None:
        """A large plot can fail in many ways, so after any failure each report goes alone."""
        if len(samples) > 1:
            with contextlib.suppress(OSError):
                self._target.send([report for _, report in samples])
                return
        for event, report in samples:
            with self._item(event):
                self._target.send([report])

    @contextlib.contextmanager
    def _item(self, *items: Event) -> Iterator[None]:
        try:
            yield
        except TaskLostError:
            raise
        except RefusedError as error:
            for event in items:
                self._context.give_up(event, str(error))
        except OSError as error:
            if not isinstance(error, StoreError):
                self._target.check()  # If this fails too, the fault is not the item's.
            for event in items:
                # A store that is paused has not been tried, so its error has no cause.
                self._tries[event.position] += error.__cause__ is not None
                self._context.postpone(event, str(error))

    def _is_replaced(self, event: Event) -> bool:
        """A task shows one source, and one artifact of a name. A late one must not undo a newer."""
        if not isinstance(event, (events.Artifact, events.Source)):
            return False
        for later in self._context.events(self._scanned, self.written):
            if isinstance(later, (events.Artifact, events.Source)):
                self._latest[getattr(later, "name", None)] = later
        self._scanned = self.written
        return self._latest.get(getattr(event, "name", None), event).position > event.position
