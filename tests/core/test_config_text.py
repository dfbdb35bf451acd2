"""Credentials in a configuration file that is recorded whole."""

import pytest

from runcast._values.config_text import redact_config

VALUE = "hunter2" + "horse"


@pytest.mark.parametrize(
    "text",
    [
        "api_keys:\n  - {}\n",
        "secrets:\n  db: {}\n",
        "password: >-\n  {}\n",
        "password: correct {} battery\n",
        "wandb:\n  key:\n    {}\n",
        "first: &same {}\npassword: *same\n",
        '{{"credentials": [\n  {{"db": "{}"}}]}}\n---\n',
        "<db>\n  <password>{}</password>\n</db>\n",
        "keys:\n  llm: {}Zq4xT7mB2vKd9R\n",
        "[not yaml\npassword = {}\n",
    ],
)
def test_a_credential_goes_and_the_rest_stays(text):
    redacted = redact_config(text.format(VALUE) + "lr: 0.1  # A comment.\n")
    assert VALUE not in redacted
    assert redacted.endswith("\nlr: 0.1  # A comment.\n")


def test_look_alikes_stay():
    text = "pad_token: '<pad>'\ncls_pw: 1.0\nkeys:\n  - image\napi_key: ${oc.env:KEY}\nop: !Op {}\n"
    assert redact_config(text) == text
