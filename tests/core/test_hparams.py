import argparse
import dataclasses
import enum
import json
import math
from pathlib import Path

import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from yacs.config import CfgNode

from runcast._values.hparams import MAX_VALUES, flatten, to_hparams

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


@pytest.mark.parametrize(
    "make",
    [
        dict,
        argparse.Namespace,
        Data,
        Checked,
        lambda **v: OmegaConf.create(v),
        lambda **v: CfgNode(v),
    ],
)
def test_each_kind_of_config_gives_the_same_data(make):
    assert plain(make(**NESTED)) == NESTED


def test_odd_values_become_plain():
    class Hostile:
        def __str__(self):
            raise RuntimeError

    config = {
        1: Path("a/b"),
        "enum": enum.Enum("Mode", "FAST").FAST,
        "numbers": (np.float32(0.5), math.inf, 2**70, np.arange(2)),
        "big": np.zeros((20, 20)),
        "set": {"b", "a"},
        "function": json.dumps,
        "object": object(),
        "hostile": Hostile(),
        "missing": OmegaConf.create({"a": "???", "b": "${nowhere}", "c": 1, "d": "${c}"}),
    }
    config["cycle"] = config
    assert plain(config) == {
        "1": "a/b",
        "enum": "FAST",
        "numbers": [0.5, "inf", str(2**70), [0, 1]],
        "big": "ndarray of shape (20, 20)",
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


@pytest.mark.parametrize(
    "config",
    [
        *({name: "s3cr3t"} for name in ("password", "API_KEY", "hfToken", "token", "db.passwd")),
        *({name: "s3cr3t"} for name in ("aws_secret_access_key", "client_secret", "wandb_key")),
        *({name: "s3cr3t"} for name in ("api_key_openai", "password_db", "token_hf", "redis_pass")),
        *({name: "s3cr3t"} for name in ("SECRET_KEY_BASE", "anthropic_key", "db_pw")),
        {"auth": ("me", "s3cr3t")},
        {"headers": [("Authorization", "Bearer s3cr3t"), "Authorization: Token s3cr3t"]},
        {"notify": "https://hooks.slack.com/services/T0/B0/s3cr3t"},
        {"credentials": {"user": "s3cr3t"}},
        {"url": "https://me:s3cr3t@host/x"},
        {"url": "redis://:a@s3cr3t@host"},
        {"url": "https://s3cr3t@github.com/x.git"},
        {"url": "https://host/x?a=1&X-Amz-Signature=s3cr3t"},
        {"argv": ["train.py", "--api-key", "s3cr3t"]},
        {"command": "train.py --token=s3cr3t"},
        {"object": argparse.ArgumentParser(prog="password='s3cr3t'")},
    ],
)
def test_credentials_are_redacted(config):
    assert "s3cr3t" not in json.dumps(plain(config))


def test_what_only_looks_like_a_credential_stays():
    config = {
        "num_tokens": 5,
        "max_new_tokens": "auto",
        "tokenizer": "bpe",
        "pad_token": "PAD",
        "bos_token_id": 1,
        "use_auth_token": True,
        "sort_key": "length",
        "api_key": None,
        "password_file": "/etc/pw",
        "pooling_token": "cls",
        "token_embedding": "learned",
        "forward_pass": "fused",
        "url": "https://host:8080/models/a@main",
    }
    assert plain(config) == config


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
