from support.trackers.seen import Seen, pixels_of


def find_runs(project_dir):
    return [_read(folder) for folder in sorted(project_dir.glob("*/visualdl"))]


def _read(folder):
    from visualdl import LogReader

    # The viewer, too, reads only the file that sorts last.
    reader = LogReader(file_path=str(max(folder.glob("*vdlrecords*"))))
    seen = Seen(native=reader)
    for kind, tags in reader.get_tags().items():
        for tag in tags:
            key, records = tag.replace("%", "/"), reader.get_data(kind, tag)
            if kind == "hyper_parameters":
                _read_hparams(records[0].hparam, seen)
            elif kind in _KINDS:
                into, value_of = _KINDS[kind]
                getattr(seen, into)[key] = [(record.id, value_of(record)) for record in records]
    return seen


def _read_hparams(hparam, seen):
    seen.hparams = {
        info.name: getattr(info, info.WhichOneof("type")) for info in hparam.hparamInfos
    }
    seen.hparam_metrics = [info.name for info in hparam.metricInfos]


_KINDS = {
    "scalar": ("scalars", lambda record: record.value),
    "text": ("texts", lambda record: record.text.encoded_text_string),
    "image": ("images", lambda record: pixels_of(record.image.encoded_image_string)),
}
