import contextlib
import html
import importlib.util
import inspect
import json
import re
import subprocess
import tempfile
from pathlib import Path

from support.trackers.seen import Model, Seen, pixels_of

STEP = "trainer/global_step"


def find_runs(project_dir):
    import wandb

    api = wandb.Api()
    eager = {"lazy": False} if "lazy" in inspect.signature(api.runs).parameters else {}
    runs = api.runs(f"{api.default_entity}/{project_dir.name}", **eager)
    return [_read_online(run) for run in runs]


def find_offline_runs(project_dir):
    """A run that was resumed has several segments, which `wandb sync` joins by their id."""
    by_id = {}
    for file in sorted(project_dir.glob("*/wandb/offline-run-*/*.wandb")):
        by_id.setdefault(file.name, []).append(file.parent)
    return [read_offline(segments) for segments in by_id.values()]


def _read_online(run):
    import wandb

    def fetch(path):
        with tempfile.TemporaryDirectory() as root, run.file(path).download(root) as file:
            return Path(file.name).read_bytes()

    seen = Seen(name=run.name, tags=run.tags, status=run.state, native=run)
    seen.hparams = _flat(run.config)
    seen.summary = _besides_curves(run.summary_metrics)
    rows = run.history(samples=100_000, pandas=False)
    whole = wandb.Api().run(f"{run.entity}/{run.project}/{run.id}")  # A listed one has no `_wandb`.
    defined = whole.rawconfig.get("_wandb", {}).get("m", [])
    # In these records 1 is the name, and 5 the number of the record of the axis.
    named = (m for m in defined if "1" in m and "5" in m)  # A glob has no name.
    axes = {m["1"].replace("\\.", "."): defined[m["5"] - 1]["1"] for m in named}
    _add_axes(seen, axes, rows)
    for row in rows:
        with contextlib.suppress(wandb.errors.CommError):  # The row has come without its file.
            _add_row(seen, row, fetch)
    for artifact in run.logged_artifacts():
        if artifact.type in ("model", "files"):
            with tempfile.TemporaryDirectory() as root:
                files = {
                    name: Path(artifact.get_entry(name).download(root)).read_bytes()
                    for name in artifact.manifest.entries
                }
            _add_upload(
                seen,
                artifact.type,
                artifact.name,
                Model(artifact.aliases, artifact.metadata, files),
            )
    return seen


def _besides_curves(summary):
    return {key: value for key, value in summary.items() if not key.startswith("_")}


def _add_axes(seen, axes, rows):
    for key, axis in axes.items():
        if axis != STEP:
            seen.axes[key] = [(row[axis], row[key]) for row in rows if key in row and axis in row]


def read_offline(segments):
    is_earlier = importlib.util.find_spec("wandb.sdk.internal.sender") is not None
    seen = Seen(native=[])
    for segment in segments:
        [file] = segment.glob("*.wandb")
        for record in (_scan if is_earlier else _inspect)(file):
            seen.native.append(record)
            _add_record(seen, record["type"], record[record["type"]], segment / "files")
    defined = (record["metric"] for record in seen.native if record["type"] == "metric")
    rows = [record["history"]["item"] for record in seen.native if record["type"] == "history"]
    _add_axes(seen, {m["name"]: m.get("step_metric", STEP) for m in defined}, rows)
    return seen


def _inspect(file):
    """This is what `wandb leet inspect` runs, after a second of imports."""
    from wandb.util import get_core_path

    command = [get_core_path(), "leet", "inspect", "--no-observability", "--json"]
    command += ["--run-file", file.absolute(), file.parent.parent]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    return map(json.loads, lines)


def _scan(file):
    """Earlier SDKs have a reader in Python. Its records are given the inspector's shape."""
    from google.protobuf.json_format import MessageToDict
    from wandb.proto.wandb_internal_pb2 import Record
    from wandb.sdk.internal.datastore import DataStore

    def values(items):
        return {".".join(i.nested_key) or i.key: json.loads(i.value_json) for i in items}

    store = DataStore()
    store.open_for_scan(str(file))
    for record in map(Record.FromString, iter(store.scan_data, None)):
        kind = record.WhichOneof("record_type")
        content = MessageToDict(getattr(record, kind), preserving_proto_field_name=True)
        exact = {
            "history": {"item": values(record.history.item)},
            "config": {"update": values(record.config.update)},
            "summary": {"update": values(record.summary.update)},
            "exit": {"exit_code": record.exit.exit_code},
        }
        yield {"type": kind, kind: exact.get(kind, content)}


def _add_record(seen, kind, content, files):
    if kind == "run":
        seen.name, seen.tags = content.get("display_name"), content.get("tags", [])
    elif kind == "config":
        seen.hparams.update(_flat(content.get("update", {})))
    elif kind == "history":
        _add_row(seen, _nest_media(content["item"]), lambda path: (files / path).read_bytes())
    elif kind == "summary":
        seen.summary.update(content.get("update", {}))
    elif kind == "output_logger":
        seen.console += content["line"]
    elif kind == "exit":
        seen.status = {0: "finished", 255: "killed"}.get(content["exit_code"], "failed")
    elif kind == "artifact" and content["type"] in ("model", "files"):
        for model in seen.models if content["type"] == "model" else ():
            model.aliases = [alias for alias in model.aliases if alias not in content["aliases"]]
        entries = content["manifest"]["contents"]
        contents = {entry["path"]: Path(entry["local_path"]).read_bytes() for entry in entries}
        upload = Model(content["aliases"], json.loads(content["metadata"]), contents)
        _add_upload(seen, content["type"], content["name"], upload)


def _add_upload(seen, kind, name, upload):
    if kind == "model":
        seen.models.append(upload)
    else:
        seen.artifacts[name.partition(":")[0]] = upload.files


def _nest_media(item):
    """The inspector spells the fields of a media item as `key.field`."""
    keys = [name.removesuffix("._type") for name in item if name.endswith("._type")]
    row = dict(item)
    for key in keys:
        fields = [name for name in item if name.startswith(f"{key}.")]
        row[key] = {name.removeprefix(f"{key}."): row.pop(name) for name in fields}
    return row


def _add_row(seen, row, fetch):
    for key, value in row.items():
        if key in (STEP, "_step", "_runtime", "_timestamp", "_runcast"):
            continue
        if not isinstance(value, dict):
            seen.scalars[key].append((row.get(STEP), float(value)))
        else:
            into, value_of = _KINDS[value["_type"]]
            getattr(seen, into)[key].append((row.get(STEP), value_of(value, fetch)))
            if "caption" in value:
                seen.texts[f"runcast/captions/{key}"].append((row.get(STEP), value["caption"]))


def _text_of(item, fetch):
    page = fetch(item["path"]).decode()
    return html.unescape(re.sub(r"<[^>]*>", "", page)).replace("\r\n", "\n")  # As browsers do.


def _table_of(item, fetch):
    table = json.loads(fetch(item["path"]))
    return [table["columns"], *table["data"]]


def _flat(config, prefix=""):
    flat = {}
    for key, value in config.items():
        is_nested = isinstance(value, dict) and value
        flat.update(_flat(value, f"{prefix}{key}/") if is_nested else {prefix + key: value})
    return flat


_KINDS = {
    "video-file": ("videos", lambda item, fetch: fetch(item["path"])),
    "audio-file": ("audio", lambda item, fetch: fetch(item["path"])),
    "plotly-file": ("plots", lambda item, fetch: json.loads(fetch(item["path"]))),
    "table-file": ("tables", _table_of),
    "histogram": ("histograms", lambda item, fetch: (item["values"], item["bins"])),
    "html-file": ("texts", _text_of),
    "image-file": ("images", lambda item, fetch: pixels_of(fetch(item["path"]))),
}


def media_of(project):
    """Each key's last item on the server, with the content of the files that it names.

    An image's layers have their class names too, and a table's rows are those of its artifact.
    """
    import wandb

    api = wandb.Api()
    [listed] = api.runs(f"{api.default_entity}/{project}")
    run = api.run(f"{listed.entity}/{project}/{listed.id}")
    names = run.rawconfig.get("_wandb", {})

    def fetch(path):
        with tempfile.TemporaryDirectory() as root, run.file(path).download(root) as file:
            return Path(file.name).read_bytes()

    def layers(key, item, kind, title, read):
        return {
            name: (
                read(fetch(layer["path"])),
                names[f"{title}/class_labels"][f"{key}_wandb_delimeter_{name}"]["value"],
            )
            for name, layer in item.get(kind, {}).items()
        }

    found = {}
    for row in run.history(samples=100_000, pandas=False):
        for key, item in row.items():
            if isinstance(item, dict):
                boxes = layers(key, item, "boxes", "bounding_box", _boxes_in)
                masks = layers(key, item, "masks", "mask", pixels_of)
                found[key] = {**item, "step": row[STEP], "boxes": boxes, "masks": masks}
    for artifact in (a for a in run.logged_artifacts() if a.type == "run_table"):
        with tempfile.TemporaryDirectory() as root:
            entries = artifact.manifest.entries
            files = {n: Path(artifact.get_entry(n).download(root)).read_bytes() for n in entries}
        [name] = (name for name in files if name.endswith(".table.json"))
        rows = json.loads(files[name])["data"]
        for cell in (cell for row in rows for cell in row if isinstance(cell, dict)):
            cell["content"] = files[cell["path"]]
        found.get(name.removesuffix(".table.json"), {})["rows"] = rows
    return found


def _boxes_in(content):
    return json.loads(content)["box_data"]
