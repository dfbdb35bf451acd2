import numpy as np

from support.trackers.seen import Seen, pixels_of


def find_runs(project_dir):
    return [read_folder(folder) for folder in sorted(project_dir.glob("*/tensorboard"))]


def read_folder(folder):
    from tensorboard.backend.event_processing import event_accumulator
    from tensorboard.plugins.hparams import metadata
    from tensorboard.util.tensor_util import make_ndarray

    everything = event_accumulator.STORE_EVERYTHING_SIZE_GUIDANCE
    reader = event_accumulator.EventAccumulator(str(folder), everything).Reload()
    seen, tags = Seen(native=reader), reader.Tags()
    for tag in tags["scalars"]:
        seen.scalars[tag] = [(event.step, event.value) for event in reader.Scalars(tag)]
    for tag in tags["images"]:
        for event in reader.Images(tag):
            seen.add_picture(tag, event.step, event.encoded_image_string)
    for tag in tags["audio"]:
        seen.audio[tag] = [(event.step, event.encoded_audio_string) for event in reader.Audio(tag)]
    for tag in tags["histograms"]:
        for event in reader.Histograms(tag):
            bins = event.histogram_value
            seen.histograms[tag].append((event.step, (bins.bucket[1:], bins.bucket_limit)))
    if tags["graph"]:
        nodes = reader.Graph().node
        seen.graph = {
            n.name.replace("/", "."): [i.replace("/", ".") for i in n.input] for n in nodes
        }
    if (folder / "projector_config.pbtxt").exists():
        _read_embeddings(folder, seen)
    for tag in tags["tensors"]:
        plugin, events = reader.SummaryMetadata(tag).plugin_data, reader.Tensors(tag)
        if plugin.plugin_name == "text":
            seen.texts[tag] = [(e.step, e.tensor_proto.string_val[0].decode()) for e in events]
        elif plugin.plugin_name == "pr_curves":
            for event in events:
                *_, precision, recall = make_ndarray(event.tensor_proto).tolist()
                seen.curves[tag].append((event.step, (recall, precision)))
        elif tag == metadata.SESSION_START_INFO_TAG:
            values = metadata.parse_session_start_info_plugin_data(plugin.content).hparams
            seen.hparams = {k: getattr(v, v.WhichOneof("kind")) for k, v in values.items()}
    return seen.with_summary_apart()


def _read_embeddings(folder, seen):
    """Through the projector's own routes."""
    from tensorboard.plugins.base_plugin import TBContext
    from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
    from werkzeug.test import Client

    routes = ProjectorPlugin(TBContext(logdir=str(folder))).get_plugin_apps()

    def get(route, **query):
        return Client(routes[route]).get(query_string={"run": ".", **query})

    for entry in get("/info").json["embeddings"]:
        name = entry["tensorName"]
        key, step = name.rsplit(":", 1)
        vectors = np.frombuffer(get("/tensor", name=name).data, "f4").reshape(entry["tensorShape"])
        labels = [line.split("\t") for line in get("/metadata", name=name).text.splitlines()]
        seen.embeddings[key].append((int(step), (labels[-len(vectors) :], vectors.tolist())))
        if "sprite" in entry:
            sheet = pixels_of(get("/sprite_image", name=name).data)
            seen.images[f"runcast/thumbnails/{key}"].append((int(step), sheet))
