"""Judges whether a value is a credential, by its name and by what it looks like."""

from __future__ import annotations

import enum
import fnmatch
import functools
import itertools
import os
import re
from collections.abc import Mapping

REDACTED = "[redacted]"
ADDED_NAMES = "RUNCAST_REDACT"
EXEMPT_NAMES = "RUNCAST_NO_REDACT"


class Suspicion(enum.IntEnum):
    """How strongly a name suggests a credential, and so which values under it are taken for one."""

    NONE = 0
    WEAK = 1
    """As `key`: only a long random string."""
    QUALIFIED = 2
    """As `pretrained_token`: like the next, but a model's name stays."""
    AMBIGUOUS = 3
    """As `token`: all but a number, a path or a few plain words."""
    STRONG = 4
    """As `password`: all but a fraction, a small number or a reference to a variable."""
    ADDED = 5
    """Named by the user: any value."""


_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*")
_GLUED = re.compile(r"(?i)(?<=[a-z])(?=(?:key|token)s?(?![a-z]))")
_STRONG_ANYWHERE = (
    *("password", "passwd", "passphrase", "apikey", "accesskey", "secretkey", "privatekey"),
    *("apitoken", "accesstoken", "authtoken"),
)
_STRONG_AT_END = {
    *("secrets", "credential", "credentials", "creds", "authorization", "cookie", "cookies"),
    *("webhook", "passwords", "apikeys"),
}
_AMBIGUOUS_AT_END = {"token", "pass", "pw", "pwd", "pat", "auth", "passcode"}
_HOMONYMS = {"key", "keys", "tokens", "signature", "sig", *_AMBIGUOUS_AT_END}
# A name with none of these words is harmless, unless the user has added it.
_WEAK = {"secret", "jwt", "bearer", "ak", "sk", "tok", "cred", *_HOMONYMS, *_STRONG_AT_END}
_STEMS = [word for word in _WEAK if not any(other in word for other in _WEAK - {word})]
# Beside one of these, a key or a token is a credential.
_ISSUERS = {
    *("access", "account", "admin", "api", "app", "auth", "bearer", "bot", "client", "database"),
    *("db", "encryption", "license", "login", "master", "oauth", "private", "proxy", "refresh"),
    *("root", "secret", "session", "signing", "smtp", "ssh", "subscription"),
    *("aistudio", "anthropic", "aws", "azure", "clearml", "cohere", "comet", "discord", "gemini"),
    *("gh", "github", "gitlab", "google", "groq", "hf", "hub", "huggingface", "kaggle", "mistral"),
    *("mlflow", "mongo", "mysql", "neptune", "openai", "postgres", "pypi", "redis", "s3"),
    *("slack", "stripe", "telegram", "wandb"),
}
# But after one of these, a key may as well name a column or a file.
_HOLDERS = {"account", "app", "client", "database", "db", "master", "root", "s3", "session"}
# After one of these, a token is a piece of text, a pass is a filter's, and a key is an index's.
_EVERYDAY = {
    *("blank", "bos", "class", "cls", "end", "eos", "eot", "image", "instance", "mask", "next"),
    *("oov", "pad", "padding", "per", "placeholder", "initializer", "sep", "sos", "special"),
    *("start", "pool", "pooling", "stop", "unk", "unknown"),
    *("backward", "band", "first", "forward", "high", "low", "multi", "second", "single", "two"),
    *("cache", "hash", "object", "partition", "primary", "public", "sort"),
}
# After one of these, a token may be a model's name.
_MODELS = {"bert", "decoder", "encoder", "lm", "model", "pretrain", "pretrained", "text"}
# A name that ends in one of these only describes a credential, as `password_file` does.
_ABOUT = {"dir", "env", "file", "length", "mode", "name", "path", "policy", "type", "var"}
_ABOUT |= {"count", "len", "limit", "rate", "rounds", "size", "timeout", "ttl"}
_DESCRIBING = {*_ABOUT, "email", "endpoint", "host", "url", "user", "username"}
# What these name is random without being secret.
_IDENTIFIER = re.compile(
    r"(?:^| )(?:hash|sha|md|digest|checksum|fingerprint|commit|revision|uuid)$"
    r"|(?<!secret)(?<!token) id$"
)

_FRACTION = r"[-+]?(?:\d*\.\d+|\d+\.?(?=e[-+]?\d))(?:e[-+]?\d+)?"
_NO_VALUE = re.compile(
    rf"(?i:none|null|true|false|nan|inf)|{_FRACTION}|-?\d{{1,3}}|[*?.]*|%s|{re.escape(REDACTED)}"
    r"|\$[A-Z_][A-Z_\d]*|\$\(.*|\$?\{[\w.:{ ]*\}*|<[\w |/-]*>"
)
_QUANTITY = re.compile(rf"(?:{_FRACTION}|[-+]?\d[\d,:/]*) ?(?:[^\W\d]|[%/]){{0,6}}")
_PLAIN_WORD = r"(?:[A-Z]?[^\W\dA-Z_]{1,12}|[A-Z]{1,8})"
_PLAIN_WORDS = re.compile(
    rf"\W?{_PLAIN_WORD}(?:[ _+.-]{_PLAIN_WORD}){{0,2}}(?:_\d{{1,2}}|_?\d[xX]\d)?"
    r"|<.*>|\[.*\]|.{1,4}"
)
_MODEL_PART = r"(?:[A-Za-z]{1,14}(?:2[a-z]{3,5})?\d{0,2}|\d{1,3}[A-Za-z]?)"
_MODEL_NAME = re.compile(rf"{_MODEL_PART}(?:[/_.-]{_MODEL_PART})+")
_PATH = re.compile(r"(?:~|\.{1,2}|[A-Z]:)?[/\\].*|.*/.*\.[a-z]\w{0,7}")
_RUN = re.compile(r"[A-Za-z\d+]{16,}")
_MORE_THAN_ACRONYMS = re.compile(r"\d|[A-Za-z]{8}")
_HEX = re.compile(r"(?=\d{0,31}[a-f])[\da-f]{32}|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_CASE_CHANGE = re.compile(r"[a-z][A-Z](?![a-z]{2})")
_CHANGE = re.compile(rf"\d[A-Za-z]|{_CASE_CHANGE.pattern}")
_CONSONANTS = re.compile(r"(?i)[b-df-hj-np-tv-xz]{4}")
_LONGEST_JUDGED = 200


def is_secret(name: str, value: object) -> bool:
    """Whether `value`, which is JSON data, is a credential under this name."""
    return looks_secret(value, suspicion_of(name))


def suspicion_of(name: str, section: str = "") -> Suspicion:
    """`section` is the name of the mapping that holds it, as "wandb" for its "key"."""
    settings = os.environ.get(ADDED_NAMES, ""), os.environ.get(EXEMPT_NAMES, "")
    return _suspicion_of(name[-_LONGEST_JUDGED:], section[-_LONGEST_JUDGED:], *settings)


def may_name_secret(text: str) -> bool:
    """False only if no name in it is suspect. It costs far less than finding the names."""
    return any(map(text.lower().__contains__, _STEMS)) or ADDED_NAMES in os.environ


def inherited(suspicion: Suspicion, name: str, *, is_beside_secret: bool = False) -> Suspicion:
    """What passes from a mapping to its field, whose own name says more."""
    if suspicion >= Suspicion.STRONG or not suspicion:
        return suspicion
    if _IDENTIFIER.search(" ".join(words := _words_of(name))):
        return Suspicion.NONE
    return suspicion if is_beside_secret and _DESCRIBING.isdisjoint(words[-1:]) else Suspicion.WEAK


def looks_secret(value: object, suspicion: Suspicion) -> bool:
    if not suspicion or value is None or isinstance(value, bool) or value in ("", REDACTED):
        return False
    if suspicion is Suspicion.ADDED:
        return True
    if isinstance(value, Mapping):
        return any(looks_secret(value[name], inherited(suspicion, str(name))) for name in value)
    if isinstance(value, list):
        return any(looks_secret(item, suspicion) for item in value)
    text = str(value)[:_LONGEST_JUDGED]
    if _NO_VALUE.fullmatch(text):
        return False
    if suspicion is Suspicion.STRONG:
        return True
    if _QUANTITY.fullmatch(text) or _PATH.fullmatch(text):
        return False
    if suspicion is Suspicion.QUALIFIED and _MODEL_NAME.fullmatch(text) and not suspicion_of(text):
        return is_random(text)
    return is_random(text) or not (suspicion is Suspicion.WEAK or _PLAIN_WORDS.fullmatch(text))


def is_random(text: str) -> bool:
    """Whether a long run keeps changing between letters, digits and cases, or cannot be spoken."""
    text = text.replace("/", "+") if text.count("/") < 4 else text
    if len(_CASE_CHANGE.findall(text)) >= 3 and _MORE_THAN_ACRONYMS.search(text):
        text = text.replace("-", "+").replace("_", "+")  # They are letters of base64.
    return bool(_HEX.search(text)) or any(
        (changes := len(_CHANGE.findall(run))) >= 3 or changes + len(_CONSONANTS.findall(run)) >= 4
        for run in _RUN.findall(text)
    )


@functools.lru_cache(maxsize=4096)
def _suspicion_of(name: str, section: str, added: str, exempt: str) -> Suspicion:
    if _is_listed(name, section, exempt):
        return Suspicion.NONE
    if _is_listed(name, section, added):
        return Suspicion.ADDED
    words = _words_of(name)
    if len(words) == 1 and words[0] in {"key", *_AMBIGUOUS_AT_END}:
        words = _words_of(section) + words
    *_, before, last = ["", "", *words]
    if last in _ABOUT or (before in _EVERYDAY and last in _HOMONYMS):
        return Suspicion.NONE
    if before in _EVERYDAY and last == "secret":
        return Suspicion.WEAK
    if before in _HOLDERS and last in ("key", "keys"):
        return Suspicion.AMBIGUOUS
    pairs = list(itertools.pairwise(words))
    joined = [*words, *(first + second for first, second in pairs)]
    if (
        last in _STRONG_AT_END
        or (before + last).endswith(("secret", *_STRONG_ANYWHERE))
        or not set(joined).isdisjoint(_STRONG_ANYWHERE)
        or (before == "webhook" and last in ("url", "uri"))
        or (before in _ISSUERS and last in {"key", "keys", *_AMBIGUOUS_AT_END})
        or (before == "token" and last in _ISSUERS)
    ):
        return Suspicion.STRONG
    is_issued = any(first in _ISSUERS and second in ("key", "token") for first, second in pairs)
    if is_issued or last in _AMBIGUOUS_AT_END:
        is_qualified = before in _MODELS and last == "token" and not is_issued
        return Suspicion.QUALIFIED if is_qualified else Suspicion.AMBIGUOUS
    is_harmless = _WEAK.isdisjoint(words) or _IDENTIFIER.search(f"{before} {last}")
    return Suspicion.NONE if is_harmless else Suspicion.WEAK


def _words_of(name: str) -> list[str]:
    """A number after a word only counts it, as in `password2`. `appkey` is two words."""
    name = _GLUED.sub("_", name)
    words = (word.lower() for word in _WORD.findall(name))
    return [word if word == "s3" else word.rstrip("0123456789") for word in words]


def _is_listed(name: str, section: str, globs: str) -> bool:
    """So that one entry covers `my_pin`, `--my-pin`, `MY_PIN` and `model.my_pin`."""
    name = f".{section}.{name.lstrip('-')}".lower().replace("-", "_").replace("/", ".")
    paths = globs.lower().replace("-", "_").replace(",", " ").split()
    entries = (".".join(path.split("/")[-2:]) for path in paths)  # Only one section is known.
    return any(fnmatch.fnmatchcase(name, f"*.{entry.lstrip('_')}") for entry in entries)
