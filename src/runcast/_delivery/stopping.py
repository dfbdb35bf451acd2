"""Asks a tracker, now and then, whether a person has stopped the run."""

from __future__ import annotations

from runcast._delivery.handle import DeliveryHandle
from runcast._errors import ErrorReporter, log
from runcast._process.threads import deadline_in, start_thread
from runcast._store.folder import RunFolder
from runcast._store.stop import StopRequest
from runcast.backend import Backend, Context


def watch_for_stop(
    backend: Backend,
    context: Context,
    folder: RunFolder,
    delivery: DeliveryHandle,
    errors: ErrorReporter,
) -> None:
    """In a thread of its own, since the backend's may be busy with one upload for minutes."""
    if not context.allows_stop or (probe := backend.stop_probe()) is None:
        return
    job = context.job

    def watch() -> None:
        while not delivery.progress.is_done:
            try:
                if probe():
                    StopRequest(job, f"it was stopped in {backend.name}").write(folder)
                    return
            except Exception:  # An outage stops nothing, and delivery reports it.
                log.debug("%s: cannot ask whether the run was stopped", backend.name, exc_info=True)
            delivery.wait(deadline_in(backend.stop_probe_seconds))

    start_thread(f"{backend.name}-stop", watch, errors)
