from support.trackers.seen import Seen, pixels_of


def find_runs(project_dir):
    return [_read(folder) for folder in sorted(project_dir.glob("*/tensorboard"))]


def _read(folder):
    from tensorboard.backend.event_processing import event_accumulator
    from tensorboard.plugins.hparams import metadata

    everything = event_accumulator.STORE_EVERYTHING_SIZE_GUIDANCE
    reader = event_accumulator.EventAccumulator(str(folder), everything).Reload()
    seen, tags = Seen(native=reader), reader.Tags()
    for tag in tags["scalars"]:
        seen.scalars[tag] = [(event.step, event.value) for event in reader.Scalars(tag)]
    for tag in tags["images"]:
        seen.images[tag] = [(e.step, pixels_of(e.encoded_image_string)) for e in reader.Images(tag)]
    for tag in tags["tensors"]:
        plugin, events = reader.SummaryMetadata(tag).plugin_data, reader.Tensors(tag)
        if plugin.plugin_name == "text":
            seen.texts[tag] = [(e.step, e.tensor_proto.string_val[0].decode()) for e in events]
        elif tag == metadata.SESSION_START_INFO_TAG:
            values = metadata.parse_session_start_info_plugin_data(plugin.content).hparams
            seen.hparams = {k: getattr(v, v.WhichOneof("kind")) for k, v in values.items()}
    return seen
