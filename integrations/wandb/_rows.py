"""Events as rows of a W&B run's history."""

from __future__ import annotations

import copy
import functools
import html
import json
from collections.abc import Mapping
from typing import Any

from runcast import events
from runcast.backend import Context, SeriesNames, text_of
from runcast.events import Media, Point, Scalars
from runcast.integrations.wandb import _limits, _private, _service
from runcast.integrations.wandb._images import file_of, has_many_classes, image_of
from runcast.integrations.wandb._limits import RECEIPT_KEY, STEP_KEY

_KINDS = (events.Video, events.Audio, events.Plot, events.Table, events.Histogram, events.Embedding)
_RESERVED = (STEP_KEY, RECEIPT_KEY, "_step", "_timestamp", "_runtime", "_wandb", "_type")
# A key has at most 200 bytes, so fewer values cannot fill a row.
_VALUES_THAT_FIT = 5000


def series_names(context: Context) -> SeriesNames:
    return SeriesNames(lambda: context.series, clean=_limits.series_key, reserved=_RESERVED)


def numbers_of(event: Scalars, names: SeriesNames) -> dict[str, float]:
    """W&B draws a value against another only if they share a row."""
    values = names.values_of(event)
    for axis, x in event.axes.values() if event.axes else ():
        values.setdefault(names.of(Scalars, axis), x)
    return values


def files_of(row: Mapping[str, Any]) -> dict[str, str]:
    """The paths of a row's media by their keys. Those of an image's overlays are under its key."""
    files = {}
    for key, item in row.items():
        if isinstance(item, dict) and "path" in item:
            files[key] = str(item["path"])
            for kind in ("boxes", "masks"):
                layers = files_of(item.get(kind) or {})
                files.update({f"{key}//{kind}/{name}": path for name, path in layers.items()})
    return files


def can_stage(context: Context, event: events.Event) -> bool:
    """Postpones what is shown as a table while the SDK cannot make the artifact for that."""
    try:
        if isinstance(event, (events.Table, events.Embedding, events.Graph)):
            _service.check_staging()
    except OSError as error:
        context.postpone(event, str(error))
        return False
    return True


class Rows:
    """Owns the names of one run's series. Only the backend's thread uses it."""

    def __init__(self, context: Context, run: Any) -> None:
        self._context = context
        self._run = run
        self._names = series_names(context)
        self._forms = context.forms(*_KINDS, captioned=(events.Image, events.Video, events.Audio))
        self._defined: dict[str, str] = {}
        self._own_axes: dict[str, str] = context.state.setdefault("axes", {})
        run.define_metric(STEP_KEY, hidden=True)
        # A session's definitions replace all earlier ones, also of curves that it does not log.
        for name in (self._names.of(*series) for series in context.series):
            self._define(name, self._own_axes.get(name, STEP_KEY))

    def of(self, event: Point, values: dict[str, Any]) -> dict[str, Any]:
        if isinstance(event, Scalars) and event.axes:
            for key, (axis, _) in event.axes.items():
                self._own_axes[self._names.of(Scalars, key)] = self._names.of(Scalars, axis)
            for name, axis in self._own_axes.items() - self._defined.items():
                self._define(name, axis)
        for name in [name for name in values if name not in self._defined]:
            self._define(name, STEP_KEY)
        return {**values, STEP_KEY: event.step, "_timestamp": event.time}

    def _define(self, name: str, axis: str) -> None:
        """One by one, since a pattern would also move the user's own metrics in an adopted run."""
        self._run.define_metric(name, step_metric=axis, step_sync=False)
        self._defined[name] = axis

    def numbers(self, event: Scalars) -> dict[str, float]:
        values = numbers_of(event, self._names)
        if len(values) > _VALUES_THAT_FIT and len(json.dumps(values)) > _limits.ROW_BYTES:
            self._context.give_up(event, "W&B takes 10 MB in a row; log fewer keys in one call")
            return {}
        return values

    def upload(self, event: Media, is_for_row: bool) -> tuple[dict[str, Any], dict[str, str]]:
        """Hands an item's files to the SDK. Returns its values and its files' names, by key.

        The names depend only on the event, so a file can be sent again without its row.
        """
        if is_for_row and not can_stage(self._context, event):
            return {}, {}
        named = self._names.renamed(event)
        values = {}
        with self._context.converting(event):
            images = named.images.values() if isinstance(named, events.Table) else [named]
            is_drawn = any(
                isinstance(image, events.Image) and has_many_classes(self._context, image)
                for image in images
            )
            forms = list(self._forms.of(named, interactive=not is_drawn))
            if isinstance(named, events.Embedding):
                forms += self._forms.thumbnails_of(named)
            values = {form.key: self._media(form) for form in forms}
        if not (_private.find(_private.BIND) and _private.find(_private.DESCRIBE)):
            return values, {}
        files = {}
        for key in [key for key, value in values.items() if hasattr(value, "bind_to_run")]:
            has_overlays = isinstance(event, events.Image) and bool(event.layers)
            place = (
                _limits.overlay_key(key) if has_overlays else _limits.file_key(key),
                event.step,
                f"{self._context.run.uid[:8]}{event.position}",
            )
            table = self._with_artifact(event, values[key], key, place) if is_for_row else None
            if table is not None:
                values[key] = table
            elif is_for_row and _has_pictures(event, values[key]):
                return {}, {}
            else:
                values[key].bind_to_run(self._run, *place)
            files.update(files_of({key: values[key].to_json(self._run)}))
        return values, files

    def _with_artifact(
        self, event: Media, media: Any, key: str, place: tuple[str, int, str]
    ) -> Any:
        """A copy of a table that is bound to its file and has its artifact, or None.

        `run.log` would do both, but name the artifact after the key, however long that is.
        Only the artifact has a table's pictures, so such a table waits until that is stored.
        """
        import wandb

        if not isinstance(media, wandb.Table):
            return None
        run, table, reason = self._run, copy.copy(media), "this SDK cannot be asked for it"
        bind = functools.partial(table.bind_to_run, run, *place)
        table.bind_to_run = lambda *arguments, **options: bind()  # type: ignore[method-assign]
        with _private.guarding(_private.TO_JSON), _service.headers_of(run.settings):
            try:
                if to_json := _private.find(_private.TO_JSON):
                    to_json(run, _limits.table_key(key, run.id), table, namespace=place[1])
                    artifact = _private.find(_private.ARTIFACT, table)
                    if artifact is not None and _has_pictures(event, media) and not run.offline:
                        artifact.wait()
                    return table
            except (wandb.Error, ValueError, OSError) as error:
                reason = str(error)
                if not _has_pictures(event, media):
                    message = "a table is stored as a file, since its artifact could not be made"
                    self._context.notice(f"{message} ({error}).", topic="table")
        if _has_pictures(event, media):
            self._context.postpone(event, f"the artifact with its pictures failed: {reason}")
        return None

    def _media(self, event: Media) -> Any:
        import wandb

        match event:
            case events.Text():
                page = f'<meta charset="utf-8"><pre>{html.escape(event.text)}</pre>'
                return wandb.Html(page, inject=False, data_is_not_path=True)
            case events.Histogram():
                return wandb.Histogram(np_histogram=(event.counts, event.edges))  # type: ignore[arg-type]
            case events.Table():
                rows = [list(row) for row in self._forms.first_rows(event, event.rows)]
                for (row, column), image in event.images.items():
                    if row < len(rows):
                        rows[row][column] = image_of(self._context, image)
                return _table(event.columns, rows)
            case events.Image():
                return image_of(self._context, event)
        assert isinstance(event, events.MediaFile)
        file = file_of(self._context, event.file)
        match event:
            case events.Video():
                return wandb.Video(str(file), caption=event.caption)
            case events.Audio():
                return wandb.Audio(str(file), caption=event.caption)
            case events.Embedding():
                # W&B's projector takes a table with a column of vectors.
                vectors = self._forms.first_rows(event, self._context.vectors(event))
                pairs = zip(event.labels, vectors.tolist(), strict=False)
                rows = [[*labels, vector] for labels, vector in pairs]
                return wandb.Table([*event.label_names, "embedding"], rows)
        return wandb.Plotly(Figure(json.loads(file.read_bytes())))


class Figure:
    """The SDK takes whatever says that it is from plotly, so plotly need not be installed."""

    __module__ = "plotly.graph_objs"

    def __init__(self, figure: dict[str, Any]) -> None:
        self.to_plotly_json = lambda: figure


def _has_pictures(event: Media, form: Any) -> bool:
    return isinstance(event, events.Table) and bool(event.pictures) and hasattr(form, "columns")


def _table(names: list[str], rows: list[list[Any]]) -> Any:
    """A W&B column has one type, so a mixed one becomes text, unless it has pictures."""
    import wandb

    columns, is_mixed = [], False
    for column in zip(*rows, strict=True):
        types = {float if type(cell) is int else type(cell) for cell in column if cell is not None}
        is_kept = len(types) < 2 or wandb.Image in types
        is_mixed |= is_kept and len(types) > 1
        columns.append(column if is_kept else tuple(map(text_of, column)))
    data = [list(row) for row in zip(*columns, strict=True)]
    return wandb.Table(list(names), data, allow_mixed_types=is_mixed)
