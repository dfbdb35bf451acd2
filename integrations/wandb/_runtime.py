"""W&B's `_runtime` in `sync`, where the SDK would time the upload and not the job."""

from __future__ import annotations

from collections import deque
from typing import Any

from runcast.backend import Context
from runcast.events import End, Point, Start, SystemSample

# Points that are this much older than their job's start have times of their own, as imported ones.
_BACKDATED_SECONDS = 60.0


class LateClock:
    """Owns the times at which a run's jobs ran, without the pauses between them.

    Only the backend's thread uses it.
    """

    def __init__(self, context: Context) -> None:
        self.resumed_at = 0.0
        """The service adds this to the times of a session that resumes the run."""
        self._context, self._position = context, 0
        self._spans: list[list[float]] = []
        self._is_backdated = False

    def total(self) -> float:
        for event in self._context.events(self._position):
            self._position, span = event.position, self._spans[-1] if self._spans else None
            if isinstance(event, Start) or span is None:
                self._spans.append([event.time, event.time])
                self._is_backdated = False
            elif isinstance(event, Point) and event.time < span[0] - _BACKDATED_SECONDS:
                span[:] = event.time, span[1] if self._is_backdated else event.time
                self._is_backdated = True
            elif isinstance(event, Point if self._is_backdated else (Point, SystemSample, End)):
                span[1] = span[1] if event.attached else max(span[1], event.time)
        return sum(last - first for first, last in self._spans)

    def retimed(self, records: deque[Any]) -> deque[Any]:
        """The service stamps the rows of `run.log` with its own time, but not a finished row.

        It makes no summary of those either. Before 0.32 it would also leave them unnumbered.
        """
        self.total()
        result: deque[Any] = deque()
        last: dict[str, str] = {}
        for record in records:
            items = {item.key: item.value_json for item in record.request.partial_history.item}
            if items.get("_timestamp") and hasattr(record.history, "relative_time_ms"):
                time, record = float(items["_timestamp"]), type(record)()
                seconds = sum(min(max(time, a), b) - a for a, b in self._spans) - self.resumed_at
                record.history.relative_time_ms = max(1, round(1000 * seconds))
                for key, value in items.items():
                    record.history.item.add(key=key, value_json=value)
                last.update(items)
            result.append(record)
        if last:
            result.append(summary := type(result[0])())
            for key, value in last.items():
                summary.summary.update.add(key=key, value_json=value)
        return result
