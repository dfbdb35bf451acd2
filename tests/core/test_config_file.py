import copy
import json
import time
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from runcast import Run, read
from support import trackers
from support.processes import python, script

FILES = {
    "yaml": "backends:\n  - tensorboard\n  - visualdl:\nproject: 数字\nname: 1.10\ntags: [a, 2]\n",
    "json": '{"backends": ["tensorboard", "visualdl"],\n"project": "数字", "name": 1.10,\n'
    '"tags": ["a", 2]}',
    "toml": 'project = "数字"\nname = 1.10\ntags = ["a", 2]\n[backends.tensorboard]\n'
    "[backends.visualdl]\n",
}
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def from_text(text, suffix="yaml", encoding="utf-8", **options):
    Path(f"run.{suffix}").write_bytes(text.encode(encoding))
    return Run.from_config(f"run.{suffix}", **options)


def logged(run):
    with run:
        run.log_metrics({"x": 2}, 1)
    return read(run.dir)


@pytest.mark.parametrize("suffix", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_every_format_gives_the_same_run_however_it_was_saved(suffix, encoding):
    text = FILES[suffix]
    if encoding != "utf-8":
        text = text.replace("\n", "\r\n").replace("project", "Project")
        text, suffix = text.replace("tensorboard", "TensorBoard"), suffix.upper()
    data = logged(from_text(text, suffix, encoding))
    assert (data.project, data.name, data.tags) == ("数字", "1.10", ("a", "2"))
    for tracker in (trackers.TENSORBOARD, trackers.VISUALDL):
        assert tracker.read("数字").scalars == {"x": [(1, 2)]}


@pytest.mark.parametrize("kind", [dict, OmegaConf.create])
def test_a_mapping_gives_options_and_is_left_as_it_was(kind, project):
    backends = {"WandB": {"Offline": True}, "clearml": False}
    config = kind({"lr": 1, "log": {"backends": backends, "name": "old", "group": "g"}})
    before = copy.deepcopy(config)
    data = logged(Run.from_config(config, section="log", project=project, name="new", group=None))
    assert (data.name, data.group, config) == ("new", "g", before)
    assert trackers.WANDB_OFFLINE.read(project).scalars == {"x": [(1, 2)]}
    assert not trackers.CLEARML.runs(project)


def test_a_section_of_a_larger_file_may_use_aliases():
    text = "base: &base {backends: [], id: first}\ntool:\n  runcast: {<<: *base, id: 007}\n"
    assert from_text(text, section="tool.runcast").id == "007"


@pytest.mark.parametrize("text", ["no", "20260105_1200", "2026-01-05", "1e3", "0x10"])
def test_yaml_does_not_respell_an_id(text):
    assert from_text(f"backends: []\nid: {text}").id == text


def test_a_number_may_be_in_quotes():
    assert from_text("backends: []\nrank: '0'\nclose_timeout: 1e3").is_primary
    assert not from_text("backends: []\nrank: '1'").is_primary


def test_a_tracker_that_is_not_named_is_never_imported():
    Path("run.yaml").write_text("backends: {tensorboard: true, wandb: false}")
    source = """
        import json, sys, runcast
        with runcast.Run.from_config("run.yaml") as run:
            run.log_metrics({"x": 1})
        print(json.dumps([part for module in sys.modules for part in module.split(".")]))
    """
    modules = set(json.loads(python(script(source)).stdout))
    assert modules & set(trackers.NAMES) == {"tensorboard"}


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("yaml", "projcet: x", "no key 'projcet'. Did you mean 'project'"),
        ("yaml", "backends: [wanbd]", "Did you mean 'wandb'"),
        ("toml", "[backends.wandb]\nentiti = 'x'", "Did you mean 'entity'"),
        ("yaml", "backends: {wandb: offline}", "mapping of its options"),
        ("yaml", "backends: no", r"Give \[\] for none"),
        ("yaml", "name: a\nname: b", "'name' is given twice"),
        ("json", '{"name": "a", "name": "b"}', "'name' is given twice"),
        ("toml", "name = 'a'\nName = 'b'", "'name' is given twice"),
        ("yaml", "name: [a]", "one piece of text"),
        ("yaml", "rank: yes", "must be a number"),
        ("yaml", "# later", "holds nothing"),
        ("toml", "", "is empty"),
        ("json", "[]", "holds a list"),
        ("yaml", "name: a\n\tid: b", "not valid YAML.*line 2"),
        ("yaml", "name: !!python/name:os.getcwd", "not valid YAML"),
        ("json", "{", "not valid JSON.*line 1"),
        ("toml", "name", "not valid TOML"),
        ("ini", "", "must end in one of"),
        pytest.param("yaml", "#" * 300_000, "over 256 KiB", id="size"),
        pytest.param("yaml", ALIASES, "over 10000 values", id="aliases"),
        ("yaml", "tags: &a [*a]", "contains itself"),
        pytest.param("yaml", "[" * 200_000, "20 levels", id="deep-yaml"),
        pytest.param("json", "[" * 200_000, "20 levels", id="deep-json"),
        pytest.param("toml", "a = " + "[" * 200_000, "20 levels", id="deep-toml"),
        pytest.param("toml", "a." * 100_000 + "a = 1", "20 levels", id="dotted-toml"),
    ],
)
def test_a_mistake_is_named_quickly_with_its_file(suffix, text, message):
    started = time.process_time()
    with pytest.raises(ValueError, match=f"^run.{suffix}: .*{message}"):
        from_text(text, suffix)
    assert time.process_time() - started < 3


def test_other_mistakes_are_named():
    with pytest.raises(ValueError, match="Line 2 is not UTF-8"):
        from_text("id: a\nname: café", encoding="cp1252")
    with pytest.raises(ValueError, match="Did you mean 'runcast'"):
        from_text("runcast: {}", section="runcats")
    circular = {}
    circular["backends"] = circular
    with pytest.raises(ValueError, match="contains itself"):
        Run.from_config(circular)
