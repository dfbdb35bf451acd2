"""Events as the reports that ClearML's API takes, which its offline sessions hold too.

The SDK's `Logger` is not used: it confirms nothing, stores NaN as 0, and queues without a bound.
"""

from __future__ import annotations

import functools
import hashlib
import json
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from runcast import events
from runcast.backend import OWN_PREFIX, Context, SeriesNames
from runcast.events import Event, Media, Point, Scalars, SystemSample
from runcast.integrations.clearml._api import RefusedError
from runcast.integrations.clearml._plots import for_page, surface_of
from runcast.integrations.clearml._target import Report, Target

SCALAR = "training_stats_scalar"
SAMPLE = "training_debug_image"
SUMMARY = "Summary"

_FLOAT32_MAX = 3.4028234663852886e38
_LARGEST_REQUEST = 15 << 20
_SINGLE_VALUE_STEP = -(2**31)
_OF_MACHINE = {
    "cpu/percent": "cpu_usage",
    "disk/read_mb_s": "io_read_mbs",
    "disk/write_mb_s": "io_write_mbs",
    "network/received_mb_s": "network_rx_mbs",
    "network/sent_mb_s": "network_tx_mbs",
}
_OF_GPU = {
    "percent": "utilization",
    "memory_gb": "mem_used_gb",
    "memory_percent": "mem_usage",
    "power_w": "power_draw",
    "temperature_c": "temperature",
}


def title_and_series(name: str) -> tuple[str, str]:
    title, _, series = name.rpartition("/")
    return (title, series) if title and series else (name, name)


class Reports:
    """Owns the names of one task's series. Only the backend's thread uses it."""

    def __init__(self, context: Context, target: Target) -> None:
        self._context = context
        self._target = target
        self._forms = context.forms(events.Video, events.Audio, events.Plot)
        self._title_and_series = functools.cache(title_and_series)
        # The server tells points apart by title and series joined with a dash.
        self._names = SeriesNames(
            lambda: context.series,
            identity=lambda kind, name: (kind is Scalars, "-".join(title_and_series(name))),
        )

    def of(self, event: Event) -> Iterator[Report]:
        match event:
            case Scalars():
                for part in event.on_their_axes():
                    yield from self._scalars(part)
            case events.SystemSample():
                # On the run's own step, since the server takes the highest of any for the task's.
                shared = self._report(SCALAR, Point(event.time, event.step), "")
                for title, series, value in monitored(event):
                    title += f":{event.node}" * bool(event.node)
                    yield {**shared, "metric": title, "variant": series, "value": value}
            case events.Console():
                yield self._line(event, event.text, "info")
            case events.Failure() if not event.is_in_console:
                # Later than the last `Console`, since the server orders lines by their time.
                yield self._line(Event(event.time + 0.001), event.text, "error")
            case Media() if not isinstance(event, events.Histogram):
                yield from self._nearest_forms(event)

    def of_histograms(self, rows: list[events.Histogram]) -> Iterator[Report]:
        """One plot for a series, at its first step, which each later one overwrites."""
        if len(rows) == 1:
            yield from self._nearest_forms(rows[0])
        else:
            name = self._names.renamed(rows[0]).key
            yield self._report("plot", rows[0], name, plot_str=for_page(surface_of(rows), name))

    def of_summary(self, values: Mapping[str, float]) -> Iterator[Report]:
        """As the SDK's `report_single_value` has them. Each can be a column of the task table."""
        shared = self._report(SCALAR, Point(time.time(), _SINGLE_VALUE_STEP), "")
        for name, value in values.items():
            if abs(value) <= _FLOAT32_MAX:
                yield {**shared, "metric": SUMMARY, "variant": name or "_", "value": value}
            else:
                message = f"the summary {name!r} is {value}, which ClearML cannot store."
                self._context.notice(message, topic=name)

    def _nearest_forms(self, event: Media) -> Iterator[Report]:
        forms: list[Media] = []
        with self._context.converting(event):
            forms += self._forms.of(self._names.renamed(event))
        for form in forms:
            yield from self._media(form)

    def _line(self, event: Event, text: str, level: str) -> Report:
        where = {"task": self._target.id, "worker": self._context.origin.host}
        line = {"type": "log", "level": level, "msg": text}
        return {**line, **where, "timestamp": round(event.time * 1000)}

    def _media(self, event: Media) -> Iterator[Report]:
        if isinstance(event, events.Text):
            yield self._text(event)
        elif isinstance(event, events.MediaFile) and (file := self._context.media_file(event.file)):
            yield (self._plot if isinstance(event, events.Plot) else self._sample)(event, file)

    def _plot(self, event: Media, file: Path) -> Report:
        figure = for_page(json.loads(file.read_bytes()), event.key)
        report = self._report("plot", event, event.key, plot_str=figure)
        # The import of an offline session would drop it too, with only a line in the SDK's log.
        limit = self._target.setting("api.http.max_req_size", _LARGEST_REQUEST)
        if (size := len(json.dumps(report))) >= limit:
            raise RefusedError(
                f"{event.key!r} takes {size / 2**20:.1f} MiB, and the limit for a request is "
                f"{limit / 2**20:.3g} MiB. Plot fewer points, or raise api.http.max_req_size in "
                "clearml.conf if your server takes more"
            )
        return report

    def _scalars(self, event: Scalars) -> Iterator[Report]:
        shared = self._report(SCALAR, event, "")
        for name, value in self._names.values_of(event).items():
            if not abs(value) <= _FLOAT32_MAX:
                self._context.notice(
                    f"{name!r} is {value} at step {event.step}, which ClearML cannot store. Its "
                    f"curve has a gap at such steps, and '{OWN_PREFIX}not finite' marks them.",
                    topic=name,
                )
                name, value = f"{OWN_PREFIX}not finite/{name}", 1
            title, series = self._title_and_series(name)
            yield {**shared, "metric": title, "variant": series, "value": value}

    def _text(self, event: events.Text) -> Report:
        # Unlike a console line, a debug sample has a key and a step, and a replay overwrites it.
        content = event.text.encode()
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, f"{hashlib.sha256(content).hexdigest()[:32]}.txt")
            file.write_bytes(content)
            return self._sample(event, file)

    def _sample(self, event: Media, file: Path) -> Report:
        # The server takes a URL that comes again for a file that was overwritten, and hides it.
        key = self._target.key_for("metrics", event.key, str(event.step), file.name)
        return self._report(SAMPLE, event, event.key, key=key, url=self._target.upload(file, key))

    def _report(self, kind: str, event: Point, name: str, **content: object) -> Report:
        title, series = title_and_series(name)
        return {
            "type": kind,
            "task": self._target.id,
            "timestamp": round(event.time * 1000),
            "iter": event.step,
            "metric": title,
            "variant": series,
            **content,
        }


def monitored(sample: SystemSample) -> Iterator[tuple[str, str, float]]:
    """Each value, after its title and series."""
    for key, value in sample.values.items():
        if gpu := re.fullmatch(r"gpu/(\d+)/(\w+)", key):
            yield ":monitor:gpu", f"gpu_{gpu[1]}_{_OF_GPU.get(gpu[2], gpu[2])}", value
        elif key == "disk/used_percent":
            yield ":monitor:machine", "disk_free_percent", 100 - value
        else:
            yield ":monitor:machine", _OF_MACHINE.get(key, key.replace("/", "_")), value
