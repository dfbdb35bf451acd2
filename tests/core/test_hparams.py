import argparse
import collections
import dataclasses
import enum
import json
import math
from pathlib import Path

import attrs
import ml_collections
import msgspec
import numpy as np
import pandas
import pydantic
import pytest
from google.protobuf import type_pb2
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from yacs.config import CfgNode

from runcast import Run, RuncastWarning
from runcast._values.hparams import MAX_VALUES, flatten, to_hparams
from runcast._values.overrides import apply_overrides

NESTED = {"lr": 0.1, "model": {"depth": 2}}


def plain(params):
    return to_hparams(params, on_cut=pytest.fail)


@dataclasses.dataclass
class Data:
    lr: float
    model: dict


class Checked(pydantic.BaseModel):
    lr: float
    model: dict


@attrs.frozen
class Attributes:
    lr: float
    model: dict


class Struct(msgspec.Struct):
    lr: float
    model: dict


class Plain:
    def __init__(self, lr, model):
        self.lr, self.model = lr, model


class Slots:
    __slots__ = ("lr", "model", "unset")
    __init__ = Plain.__init__


class Exporting:
    def __init__(self, **values):
        self._values = values

    def to_dict(self):
        return self._values


@dataclasses.dataclass(init=False)
class TakingMore(Plain):
    """As a config of transformers 5 is."""

    lr: float

    def to_dict(self):
        return vars(self)


class Properties:
    __init__ = Exporting.__init__
    lr = property(lambda self: self._values["lr"])
    model = property(lambda self: self._values["model"])


@pytest.mark.parametrize(
    "make",
    [
        *(dict, argparse.Namespace, Data, collections.namedtuple("Tuple", "lr model")),
        *(Checked, Attributes, Struct, Plain, Slots, Exporting, TakingMore, Properties),
        lambda **v: OmegaConf.create(v),
        lambda **v: CfgNode(v),
        lambda **v: ml_collections.ConfigDict(v),
        lambda **v: ml_collections.FrozenConfigDict(v),
        lambda **v: pandas.Series(v),
    ],
)
def test_each_kind_of_config_gives_the_same_data(make):
    assert plain(make(**NESTED)) == NESTED
    assert plain({"inner": make(**NESTED)}) == {"inner": NESTED}


@pytest.mark.parametrize(
    "make",
    [
        *(Attributes, Struct),
        lambda **v: ml_collections.ConfigDict(v).lock(),
        lambda **v: ml_collections.FrozenConfigDict(v),
    ],
)
def test_an_agents_values_reach_a_copy_of_the_config(make):
    config = make(lr=0.1, model={"depth": 2})
    changed, *_ = apply_overrides(config, {"lr": "0.5", "model/depth": "3"}, True)
    assert (type(changed), plain(config)) == (type(config), NESTED)
    assert plain(changed) == {"lr": 0.5, "model": {"depth": 3}}


def test_a_class_gives_its_inherited_fields_and_its_inner_classes():
    class Base:
        lr = 0.1

    class Config(Base):
        class model:
            depth = 2

    assert plain(Config) == plain(Config()) == NESTED


def test_a_protobuf_message_gives_numbers_defaults_and_the_names_of_choices():
    field = type_pb2.Field(name="lr", number=3, kind=type_pb2.Field.TYPE_FLOAT)
    [converted] = plain(type_pb2.Type(fields=[field]))["fields"]
    expected = {"name": "lr", "number": 3, "kind": "TYPE_FLOAT", "packed": False}
    assert converted.items() >= expected.items()
    message = type_pb2.Type()
    message.source_context.file_name = "a"
    changed, *_ = apply_overrides(message, {"source_context/file_name": "b"}, True)
    assert (message.source_context.file_name, changed.source_context.file_name) == ("a", "b")


def test_an_object_that_acts_keeps_its_class_and_one_that_holds_data_stays_a_name():
    class Schedule(Plain):
        def step(self): ...

    converted = plain({"schedule": Schedule(**NESTED), "data": Plain(0.1, list(range(1000)))})
    assert converted["schedule"].pop("class").endswith(".Schedule")
    assert converted["schedule"] == NESTED
    assert converted["data"].endswith(".Plain object>")


@pytest.mark.parametrize("config", [object(), Exporting(), 3])
def test_a_config_that_yields_nothing_warns(config):
    with Run([]) as run, pytest.warns(RuncastWarning, match="has no fields"):
        run.log_hparams(config)


def test_an_empty_config_is_no_mistake():
    assert plain({}) == plain(None) == plain(argparse.Namespace()) == {}


def test_odd_values_become_plain():
    class Hostile:
        def __str__(self):
            raise RuntimeError

    config = {
        1: Path("a/b"),
        "enum": enum.Enum("Mode", "FAST").FAST,
        "numbers": (np.float32(0.5), math.inf, 2**70, np.arange(2)),
        "big": np.zeros((20, 20)),
        "frame": pandas.DataFrame({"a": [1]}),
        "set": {"b", "a"},
        "function": json.dumps,
        "object": object(),
        "hostile": Hostile(),
        "missing": OmegaConf.create({"a": "???", "b": "${nowhere}", "c": 1, "d": "${c}"}),
    }
    config["cycle"] = config
    assert plain(config) == {
        "1": str(Path("a/b")),
        "enum": "FAST",
        "numbers": [0.5, "inf", str(2**70), [0, 1]],
        "big": "ndarray of shape (20, 20)",
        "frame": {"a": [1]},
        "set": ["a", "b"],
        "function": "json.dumps",
        "object": "<object object>",
        "hostile": "[unreadable Hostile]",
        "missing": {"a": "???", "b": "???", "c": 1, "d": 1},
        "cycle": "[cycle]",
    }


def test_a_config_that_explodes_is_cut_short_and_says_so():
    bomb = [0]
    for _ in range(50):
        bomb = [bomb] * 10
    told = []
    text = json.dumps(to_hparams({"bomb": bomb}, told.append))
    assert len(text) < 20 * MAX_VALUES
    assert any("20000 values" in message for message in told)


def test_flat_keys_never_collide():
    assert flatten({"a/b": 1, "a": {"b": 2}}) == {"a/b": 1, "a/b~2": 2}


@given(
    st.recursive(
        st.none() | st.floats() | st.integers() | st.text() | st.binary() | st.dates(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
    )
)
def test_anything_becomes_strict_json_and_converting_again_changes_nothing(value):
    converted = plain({"value": value})
    assert json.loads(json.dumps(converted, allow_nan=False)) == converted
    assert plain(converted) == converted
