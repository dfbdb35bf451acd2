"""The table of credentials and of look-alikes. Every credential here is made up."""

import argparse
import json
import random
import string
import subprocess
from pathlib import Path

import pytest

from runcast import Run, RuncastWarning
from runcast._origin.process import describe_source
from runcast._values.hparams import to_hparams
from runcast._values.redaction import redact_arguments, redact_text, redact_url

X = "s3cr3t"
HEX = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b"
MIXED = "Zq4xT7mB2vKd9RwL5nYc8HsJ3fGp6AeU1oXi"

SECRET_FIELDS = [
    *((name, X) for name in ("password", "API_KEY", "hfToken", "token", "db.passwd", "db_pw")),
    *((name, X) for name in ("aws_secret_access_key", "client_secret", "wandb_key", "token_hf")),
    *((name, X) for name in ("api_key_openai", "password_db", "redis_pass", "SECRET_KEY_BASE")),
    *((name, X) for name in ("HF_TOKEN_READ", "huggingface_key", "github_pat", "webhook_url")),
    *((name, X) for name in ("anthropic_key", "password2", "X-Api-Key", "my_token", "pw")),
    *(("password", "hunter"), ("db_pass", "hunter"), ("hf_token", "abc"), ("password", 123456)),
    *(("key", HEX), ("deepseek_key", MIXED), ("token", MIXED), ("s3_key", MIXED)),
    *((name, MIXED) for name in ("oss_sk", "bos_sk", "appkey", "auth_header", "pw_backup")),
    *(("oss_sk", "xkqwLmbrtzPvhdsn"), ("oss_sk", "qT7mB-2vKd9_RwL5n-Yc8Hs"), ("secret_id", MIXED)),
    *(("jupyter_token", "correct-horse-battery-staple"), ("service_token", "hunter2-prod")),
    ("token_id", MIXED),
    *(("user_pw", "hunter2"), ("ftp_pass", "Summer-2024-1"), ("my_token", "my-secret-token-1")),
    ("aws_secret_access_key", f"/{MIXED}"),
    ("key", "3f2b8c1e-9a4d-4e7b-b1c6-5d8e2f7a9c03"),
]
PLAIN_FIELDS = [
    *(("cls_pw", 1.0), ("obj_pw", 1), ("pool_token", "cls"), ("token", "word"), ("token", "<s>")),
    *(("low_pass", 8000), ("low_pass", "butter4"), ("eval_pass", "fast"), ("first_pass", "v2.1")),
    *(("num_tokens", 5), ("max_new_tokens", "auto"), ("tokenizer", "bpe"), ("pad_token", "PAD")),
    *(("monitor_key", "val/mAP_mIoU_mAcc"), ("metric_key", "eval_rougeL_mAP_mAR_bleu")),
    *(("bos_token_id", 1), ("use_auth_token", True), ("api_key", None), ("sort_key", "length")),
    *(("password_file", "/etc/pw"), ("token_embedding", "learned"), ("pwd", "/home/me/exp1")),
    *(("video_token", "<|video_pad|>"), ("query_token", "[unused0]"), ("time_token", "12.5ms")),
    *(("secret_size", 100), ("secret_loss", 0.3), ("lambda_secret", 0.75), ("auth", "basic")),
    *(("key", "val/loss_epoch"), ("cache_key", HEX), ("commit", HEX), ("s3_key", "data/v2.csv")),
    *(("key", "encoder.layers.11.self_attn.q_proj"), ("monitor_key", "MeanAveragePrecision50")),
    *(("api_key", "${oc.env:API_KEY}"), ("hf_token", "$HF_TOKEN"), ("api_key_env", "MY_KEY")),
    *(("model", "sk-learn-baseline-with-a-long-name-v2"), ("run", "hf_bert_base_uncased_lr3e5")),
    *(("db_key", "lmdb"), ("client_key", "client_0"), ("api_token_limit", 4096)),
    *(("pretrained_token", name) for name in ("ernie-3.0-base-zh", "Qwen/Qwen2.5-7B-Instruct")),
    *(("pretrained_token", "wav2vec2-large-960h"), ("conv_pw", "conv1x1"), ("cachekey", HEX)),
    *((name, HEX) for name in ("key_hash", "token_revision", "auth_commit", "tokens_md5", "task")),
    *(("run_id", MIXED), ("pass_run_id", MIXED), ("key", "ResNet50Layer4Conv3")),
    ("data", "abfss://container1@account.dfs.core.windows.net/x"),
    ("url", "https://host:8080/models/a@main"),
    ("remote", "ssh://git@host/code.git"),
]
TOKENS = [
    *(prefix + MIXED for prefix in ("hf_", "ghp_", "github_pat_", "glpat-", "gsk_", "AIza")),
    *(prefix + MIXED for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "xoxb-1-", "wandb_v1_")),
    "AKIA" + MIXED[:16].upper(),
    f"eyJ{MIXED}.eyJ{MIXED}.{MIXED}",
]
SECRET_STRUCTURES = [
    {"wandb": {"key": X}},
    {"hf": {"token": X}},
    {"env": [{"name": "HF_TOKEN", "value": X}]},
    {"env": [("HF_TOKEN", X)]},
    {"auth": ("me", X)},
    {"auth_tokens": [X + MIXED]},
    {"credentials": {"user": X}},
    {"headers": [("Authorization", f"Bearer {X}")]},
    {"argv": ["train.py", "--api-key", X]},
    {"object": argparse.ArgumentParser(prog=f"password='{X}'")},
]
PLAIN_STRUCTURES = [
    {"data": {"key": "image"}},
    {"token": {"revision": HEX}},
    {"token": {"dim": 64, "init": "trunc_normal2"}},
    {"env": [{"name": "SEED", "value": "abc123"}]},
    {"columns": ["password", "email"]},
    {"required": ["HF_TOKEN", "WANDB_API_KEY"]},
    {"argv": ["--use-auth-token", "--lr", "0.1", "--token=cls", "data1.csv"]},
]
SECRET_LINES = [
    *(f'api_key = "{X}"', f"api_key   : {X}", f"  hf_token ........ {X}", f"export HF_TOKEN={X}"),
    *(f"Authorization: Token {X}", f"curl -H 'X: Bearer {X}'", f"train.py --token {X}"),
    *(f"https://me:{X}@host/x", f"redis://:a@{X}@host", f"https://{X}@github.com/x.git"),
    *(f"https://me:a/{X}@host", f"https://host/x?a=1&X-Amz-Signature={X}", f"Pwd={X};Db=x"),
    *(f"password=ab&{X}", f"password:\t{X}", f"curl -u me:{X} host", f"The key is {X}{HEX}"),
    f"https://hooks.slack.com/services/T0/B0/{X}",
    f"https://open.feishu.cn/open-apis/bot/v2/hook/{X}",
    f"wandb login --relogin {X}{HEX}",
    f"- name: HF_TOKEN\n  value: {X}",
    f"token: ${{oc.env:HF_TOKEN,{X}}}",
    f'password="it\'s {X}"',
    *(f"<db><password>{X}</password></db>", f'<s:token a="b">\n  <![CDATA[{X}]]>\n</s:token>'),
    *(f'<add key="ApiKey" value="{X}"/>', f'<entry key="db.password">{X}</entry>'),
    f"<name>fs.s3a.secret.key</name>\n  <value>{X}</value>",
    json.dumps(json.dumps({"api_key": X})),
    f"-----BEGIN PRIVATE KEY-----\n{MIXED}\n{X}{MIXED}\n-----END PRIVATE KEY-----",
]
PLAIN_LINES = [
    *("ms/token: 12.5", "acc_token=0.91", "[loss/token=1e-3]", "s/token: 12.5ms, pass: 3/4"),
    *("first pass: done.", "secret_loss=0.31 | acc_token: 91%", "next token: Hello"),
    *("A password is required", "<token>cls</token>", f"<commit>{HEX}</commit>", "<token> a1b2c3"),
    *("KeyError: 'key: val/loss'", "Bearer authentication failed", "api_key: None"),
    *('    api_key = os.environ["API_KEY"]', "    login(token=args.token)", "token=tensor(5)"),
]
SECRET_CODE = [
    *(f'api_key = "{X}"', f"password: str | None = '{X}'", f'os.environ["HF_TOKEN"] = "{X}"'),
    *(f'os.environ.get("HF_TOKEN", "{X}")', f'os.getenv("HF_TOKEN") or "{X}"'),
    f'parser.add_argument(\n    "--api-key",\n    help="(yours)",\n    default="{X}",\n)',
    *(f'flags.DEFINE_string("api_key", "{X}", "")', f'api_key: str = Field(default="{X}")'),
    *(f'wandb.login(key="{X}")', f'login("{X}{HEX}")', f'os.system("train --api-key {X}")'),
    *(f'auth = ("me", "{X}")', f'api_keys = ["{X}"]', f'TOKEN = """{X}"""'),
    *(f'headers = {{"Authorization": "Bearer {X}"}}', f"# WANDB_API_KEY={X}{HEX}"),
]
PLAIN_CODE = [
    *("password: SecretStr", "api_key = key2", "f(token=token_ids2)", 'if token == "a1b2c3": 0'),
    *('os.environ.get("HF_TOKEN", "")', 'config.get("pad_token", "<pad>")', 'key = "val/top5"'),
    'parser.add_argument("--api-key")\nparser.add_argument("--name", default="run1")',
    *('url = f"https://{user}:{password}@host?token={token}"', 'names = ["password", "user1"]'),
    *('Variable(name="HF_TOKEN", value=token)', '{"name": "HF_TOKEN", "value": token}'),
    *('extra_token = ["<a>", "word"]', 'xml = "<password>"+word+"</password>"'),
    *('token = "cls"', 'password = input("Password: ")', 'print("api_key: " + key + "!")'),
]


def plain(config):
    return to_hparams(config, pytest.fail)


@pytest.mark.parametrize(("name", "value"), SECRET_FIELDS)
def test_a_credential_is_redacted_in_every_form(name, value):
    assert plain({name: value}) == {name: "[redacted]"}
    assert redact_arguments([f"--{name}", str(value)]) == [f"--{name}", "[redacted]"]
    assert redact_arguments([f"{name}={value}"]) == [f"{name}=[redacted]"]
    assert redact_text(f"{name}: {value}, lr: 1") == f"{name}: [redacted], lr: 1"
    assert redact_text(f'{name} = "{value}"', is_code=True) == f'{name} = "[redacted]"'


@pytest.mark.parametrize(("name", "value"), PLAIN_FIELDS)
def test_a_look_alike_stays_in_every_form(name, value):
    assert plain({name: value}) == {name: value}
    arguments = [f"--{name}", str(value), f"{name}={value}"]
    assert redact_arguments(arguments) == arguments
    for line in (f"{name}: {value}", f"{name}={value}", f"{name} = {value!r}"):
        assert redact_text(line) == redact_text(line, is_code=True) == line


@pytest.mark.parametrize("token", TOKENS)
def test_a_well_known_token_is_redacted_under_any_name(token):
    assert plain({"note": f"use {token} here"}) == {"note": "use [redacted] here"}


@pytest.mark.parametrize("config", SECRET_STRUCTURES)
def test_a_credential_in_a_structure_is_redacted(config):
    assert X not in json.dumps(plain(config))


@pytest.mark.parametrize("config", PLAIN_STRUCTURES)
def test_a_look_alike_in_a_structure_stays(config):
    assert plain(config) == config


@pytest.mark.parametrize("line", SECRET_LINES + SECRET_CODE)
def test_a_credential_in_text_is_redacted_once(line):
    redacted = redact_text(line)
    assert X not in redacted
    assert redacted.count("\n") == line.count("\n")
    assert redact_text(redacted) == redacted


@pytest.mark.parametrize("line", PLAIN_LINES)
def test_a_look_alike_in_text_stays(line):
    assert redact_text(line) == line


@pytest.mark.parametrize("code", SECRET_CODE)
def test_code_loses_its_credential_and_still_compiles(code):
    redacted = redact_text(code, is_code=True)
    assert X not in redacted
    compile(redacted, "redacted", "exec")


@pytest.mark.parametrize("code", PLAIN_CODE)
def test_code_without_a_credential_stays(code):
    assert redact_text(code, is_code=True) == code


def test_a_url_can_still_be_used():
    assert redact_url(f"https://me:{X}@host/x") == "https://host/x"
    assert redact_url("abfss://box@account/x") == "abfss://box@account/x"


def test_the_value_of_a_secret_variable_is_redacted_anywhere(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", HEX)
    assert redact_text(f"using {HEX}.") == "using [redacted]."


def test_a_section_in_doubt_loses_only_its_credential():
    config = {"keys": {"llm": MIXED, "monitor": "loss", "commit": HEX}}
    assert plain(config) == {"keys": {**config["keys"], "llm": "[redacted]"}}


@pytest.mark.parametrize("extra", ["", string.digits, string.digits + "-_", string.digits + "+/"])
def test_nearly_every_random_value_is_redacted_under_a_weak_name(extra):
    letters = random.Random(0)
    values = ["".join(letters.choices(string.ascii_letters + extra, k=30)) for _ in range(300)]
    assert sum(value in redact_text(f"oss_sk: {value}") for value in values) <= 9


def test_one_line_names_the_redacted_keys_and_its_advice_works(capsys, monkeypatch):
    def told():
        with Run([]) as run:
            for _ in range(2):
                run.log_hparams({"a": {"b": {"conv_pw": X}}, "lr": 1})
                run.log_hparams({"oss_sk": MIXED})
        return [line for line in capsys.readouterr().err.splitlines() if "redacted" in line]

    assert told() == [
        "runcast: redacted what looks like a credential in a/b/conv_pw, oss_sk. "
        "If one is harmless, name it in RUNCAST_NO_REDACT."
    ]
    monkeypatch.setenv("RUNCAST_NO_REDACT", "a/b/conv_pw, oss_sk")
    assert told() == []


def test_users_add_and_exempt_names(monkeypatch):
    monkeypatch.setenv("RUNCAST_REDACT", "patient_*, db.host")
    monkeypatch.setenv("RUNCAST_NO_REDACT", "SECRET")
    config = {"patient_id": 7, "db": {"host": "a"}, "host": "b", "secret": "watermark"}
    assert plain(config) == {**config, "patient_id": "[redacted]", "db": {"host": "[redacted]"}}
    line = "--patient-id 7 model.secret=watermark"
    assert redact_text(line) == "--patient-id [redacted] model.secret=watermark"


@pytest.mark.parametrize(
    "piece",
    [
        *("a", "key=", "://a:", '"a",', "token='", "eyJ-", "login(", "${a,", " "),
        *("PRIVATE KEY-----", "<key>", "<a ", "<key>" + "a" * 3000),
    ],
    ids=lambda piece: piece[:20],
)
def test_a_long_repetitive_line_does_not_hang(piece):
    line = piece * (100_000 // len(piece))
    assert redact_text(f"{line}@\npassword={X}").endswith("password=[redacted]")


def git(*arguments, **options):
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, **options)


def recorded_patch(before, after):
    git("init")
    git("config", "diff.noprefix", "true")
    for name, content in before.items():
        Path(name).write_bytes(content)
    git("add", ".")
    git("commit", "-m", "first")
    for name, content in after.items():
        Path(name).write_bytes(content)
    return describe_source(None, str(Path.cwd()))["diff"]


def test_a_patch_gives_the_same_bytes_again():
    after = {
        "gbk.py": "# 学习率\n".encode("gbk"),
        "crlf.py": b"\xef\xbb\xbfa = 2\r\nb = 3\r\n",
        "名字.py": "# café\n".encode("latin-1"),
    }
    patch = recorded_patch(dict.fromkeys(after, b"a = 1\r\n"), after)
    git("checkout", ".")
    git("apply", input=patch.encode())
    assert {name: Path(name).read_bytes() for name in after} == after


def test_a_patch_has_no_credential_in_any_kind_of_file():
    committed = f"password = '{X}'\n{'#' * 9}\n".encode() + b"\n" * 20
    before = {"gbk.py": committed, "config.yaml": b"", "train.py": b""}
    after = {
        "gbk.py": committed + "# 学习率\n".encode("gbk"),
        "config.yaml": b"password: hunter\n",
        "train.py": b"password: SecretStr\n",
    }
    with pytest.warns(RuncastWarning, match=r"changes to gbk\.py are not recorded"):
        patch = recorded_patch(before, after)
    added = [line for line in patch.splitlines() if line.startswith("+p")]
    assert added == ["+password: [redacted]", "+password: SecretStr"]
    assert "gbk.py" not in patch


def test_a_script_in_another_encoding_keeps_its_meaning():
    Path("train.py").write_bytes("# coding: gbk\r\nname = '学习率'\r\n".encode("gbk"))
    with pytest.warns(RuncastWarning, match="recorded in UTF-8"):
        text = describe_source(str(Path("train.py").resolve()), "")["diff"]
    assert text == "# coding: utf-8\r\nname = '学习率'\r\n"


def test_a_section_of_credentials_keeps_only_what_is_plainly_none():
    kept = {"user": "bob42", "url": "https://example.org/v3", "client_id": HEX, "method": "basic"}
    given = {"auth": {**kept, "access": MIXED, "pin": "Tr0ub4dor&3"}, "token": {"id": MIXED}}
    gone = "[redacted]"
    hidden = {"auth": {**kept, "access": gone, "pin": gone}, "token": {"id": gone}}
    assert to_hparams(given, pytest.fail) == hidden
