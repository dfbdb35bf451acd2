import argparse
import copy
import dataclasses
import enum
import uuid
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf
from yacs.config import CfgNode

from runcast import Run, RuncastWarning
from runcast._origin.packages import requirements
from runcast._values.overrides import apply_overrides
from support.processes import only_run

Mode = enum.Enum("Mode", "FAST SLOW")


@dataclasses.dataclass(frozen=True)
class Optimizer:
    lr: float = 0.1


@dataclasses.dataclass(frozen=True)
class Config:
    optim: Optimizer = dataclasses.field(default_factory=Optimizer)
    depth: int = 2


def read_only(values):
    config = OmegaConf.create(values)
    OmegaConf.set_readonly(config, True)
    OmegaConf.set_struct(config, True)
    return config


def frozen(values):
    config = CfgNode(values)
    config.freeze()
    return config


@pytest.fixture
def under_agent(monkeypatch):
    def start(values):
        Path("trial.yaml").write_text(yaml.dump({k: {"value": v} for k, v in values.items()}))
        monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
        monkeypatch.setenv("WANDB_RUN_ID", uuid.uuid4().hex)
        monkeypatch.setenv("WANDB_SWEEP_PARAM_PATH", "trial.yaml")

    return start


@pytest.mark.parametrize(
    "values", [{"optim.lr": 1, "depth": 3.0}, {"optim": {"lr": 1}, "depth": 3}]
)
@pytest.mark.parametrize(
    "make",
    [
        dict,
        read_only,
        frozen,
        lambda v: argparse.Namespace(**v),
        lambda v: Config(Optimizer(**v["optim"]), v["depth"]),
    ],
)
def test_a_config_comes_back_in_its_own_type_and_stays_recorded(make, values, under_agent):
    under_agent(values)
    config = make({"optim": {"lr": 0.1}, "depth": 2})
    before = copy.deepcopy(config)
    with Run("wandb", delivery="later") as run:
        connected = run.connect(config)
        run.log_hparams({"optim": {"lr": 0.1, "name": "sgd"}})

    expected = make({"optim": {"lr": 1.0}, "depth": 3})
    assert (type(connected), repr(connected), config) == (type(config), repr(expected), before)
    assert only_run().hparams == {"optim": {"lr": 1, "name": "sgd"}, "depth": 3}
    assert Run("wandb", rank=1).connect(config) == connected


def test_a_swept_name_that_the_config_lacks_warns(under_agent):
    under_agent({"learning_rate": 1})
    with Run("wandb", delivery="later") as run, pytest.warns(RuncastWarning, match="learning_rate"):
        run.connect({"lr": 0.1})


def test_with_no_agent_it_waits_for_no_server(servers):
    config = {"lr": 0.1}
    with servers["clearml"].failing("hang"), Run(["clearml", "wandb"], delivery="later") as run:
        assert run.connect(config) is config
    assert only_run().hparams == config


@pytest.mark.parametrize(
    ("default", "given", "expected"),
    [
        (True, "false", False),
        (False, "1", True),
        (1, "32.0", 32),
        (1, "0.5", 0.5),
        (0.5, "1e-3", 0.001),
        (0.5, "1", 1.0),
        ("a", "007", "007"),
        (None, "0.5", 0.5),
        (None, "adam", "adam"),
        (3, "None", None),
        ((1, 2), "[3, 4]", (3, 4)),
        (["a"], "['b']", ["b"]),
        (Path("a"), "b", Path("b")),
        (Mode.FAST, "SLOW", Mode.SLOW),
        (len, "builtins.len", len),
        ("s3cr3t", "[redacted]", "s3cr3t"),
    ],
)
def test_text_is_cast_to_the_type_of_the_default(default, given, expected):
    value = apply_overrides({"x": default}, {"x": given}).config["x"]
    assert (value, type(value)) == (expected, type(expected))


def test_a_value_of_the_wrong_kind_raises():
    with pytest.raises(ValueError, match="depth='deep', which is not of type int"):
        apply_overrides({"depth": 2}, {"depth": "deep"})


@pytest.mark.parametrize(("cuda", "line"), [("12.6", "/stable/cu126/"), ("13.0", "/stable/cu130/")])
def test_a_gpu_build_of_paddle_is_required_with_its_index(cuda, line):
    for folder in (
        "paddle/version",
        "paddlepaddle_gpu-3.3.1.dist-info",
        "paddlepaddle-3.3.1.dist-info",
    ):
        Path(folder).mkdir(parents=True)
    Path("paddle/version/__init__.py").write_text(f"cuda_version     = '{cuda}'\n")
    index, package = requirements(["."])
    assert (index.endswith(line), package) == (True, "paddlepaddle-gpu==3.3.1")


def test_a_derived_value_follows_the_swept_one():
    config = OmegaConf.create({"epochs": 10, "t_max": "${epochs}"})
    assert apply_overrides(config, {"epochs": "50", "t_max": "10"}).config.t_max == 50


def test_a_dataclass_is_not_initialised_again():
    @dataclasses.dataclass
    class Scaled:
        lr: float = 1
        extra: dict | None = None

        def __post_init__(self):
            self.lr *= 4

    config = apply_overrides(Scaled(), {"extra": {"name": "sgd"}}).config
    assert (config.lr, config.extra) == (4, {"name": "sgd"})
