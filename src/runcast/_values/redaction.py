"""Blanks credentials in configs, text and code, before they reach the disk or a tracker.

Every pattern starts at a word's edge or a fixed prefix and looks a bounded way ahead, so that the
time grows only in step with the text.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

from runcast._values.secrets import (
    REDACTED,
    Suspicion,
    inherited,
    is_random,
    is_secret,
    looks_secret,
    may_name_secret,
    suspicion_of,
)

# The formats that their issuers publish. detect-secrets has a list too, but it needs `requests`
# and lacks the tokens that training scripts hold most: Hugging Face's, W&B's and Anthropic's.
_TOKEN_FORMATS = (
    r"(?:hf|api_org|gh[pousr]|gsk|r8|npm)_[A-Za-z\d]{30,}",
    r"(?:github_pat_|wandb_v1_|nvapi-|pypi-AgE|ya29\.|AIza)[\w-]{30,}",
    r"(?:glpat-|xox[abeprs]-|[sr]k_live_|sk-(?:ant|proj|svcacct|admin|or)-)[\w-]{20,}",
    r"(?:sk|xai|pplx)-[A-Za-z\d]{32,}",
    r"(?:AKIA|ASIA)[A-Z\d]{16}\b|LTAI[A-Za-z\d]{12,20}\b|dapi[a-f\d]{32}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",  # A JSON Web Token.
)
_TOKEN = re.compile(rf"(?<![\w-])(?:{'|'.join(_TOKEN_FORMATS)})", re.ASCII)
_AFTER_PREFIX = re.compile(
    r"(hooks\.slack\.com/\w{1,20}/|discord(?:app)?\.com/api/webhooks/|/open-apis/bot/v2/hook/"
    r"|\.office\.com/webhookb2/|api\.telegram\.org/bot(?=\d)|Bearer (?=[\w.-]{0,40}\d)"
    r"|curl (?:-\w{1,9} ){0,3}-u [\w@.-]{1,100}:"
    r"|wandb login (?:--\w{1,20} ){0,3}(?=[\w-]{30}))[\w/:@.+=-]{6,}"
)
_PRIVATE_KEY = re.compile(r"(PRIVATE KEY-----)((?:[\w\s+/=\\\"',:]|-(?!--))+)")
_KEY_LINE = re.compile(r"(?<!\\)(?!^\+)[A-Za-z\d+/=]{16,}", re.MULTILINE)
_BETWEEN_URLS = re.compile(r"[\s,]+(?=\w+://)")
_LONG_WORD = re.compile(r"[A-Za-z\d]{12}")
_LONG_RUN = re.compile(r"[\w+/-]{16}")

# A password may hold any character, so everything up to the last `@` before the path goes.
_USER_INFO = re.compile(
    r"""://(?P<user>[^\s/"]{1,2000}|[^\s/:@"]{1,100}:(?!\d+/|//)[^\s@"]{1,100})@"""
)
# In other schemes, such as `abfss` or `docker`, a lone word before the `@` is a place.
_TAKES_TOKEN_AS_USER = ("http", "https", "redis", "rediss", "amqp", "amqps")
_IN_QUERY = {"key", "sig", "signature", "auth", "token"}

# A name, with what leads to its value: `=`, `:`, `: type =`, a row of dots, or a flag's space.
_NAME = re.compile(
    r"(?<![\w.-])(?P<name>(?P<flag>--)?[\w.-]{1,100})"
    r"""(?:\\?["']?\]?(?:: ?[\w\[\]| ]{1,30} = |[ \t]{0,80}(?:=>|:=|[=:](?![=:/])|=(?=/))"""
    r"[ \t]{0,80})| \.{3,100} |(?P<prose> is )|(?(flag) +(?!-)|(?!)))"
)
_UNQUOTED = r"""[^\s&,;'")}\\]"""
# A string, perhaps inside `Field(...)`; a list of strings; or a word without quotes.
_VALUE = re.compile(
    r"""(?:(?:Secret\w{0,5}|Field|field)\((?:default=)?)?[bfru]?(?P<quote>"{3}|\\?["'])"""
    r"(?![\s,)+]|\.\w+\()"  # Else the quote ends a literal that holds the name.
    r"(?P<quoted>(?:(?!(?P=quote)).){0,4000})(?P=quote)"
    r"""|[(\[]["'](?P<items>[^\n()\[\]]{1,2000})["'][)\]]"""
    rf"|(?P<bare>(?:Bearer |Basic |Token )?{_UNQUOTED}{{1,200}})"
)
# An `&` or a `;` belongs to the value, unless another setting follows it.
_REST_OF_VALUE = re.compile(rf"(?:{_UNQUOTED}|[&;](?![\w .-]{{0,100}}=|[\s&]|$))*")
_EXPRESSION = re.compile(r"[A-Za-z_][\w.]*[(\[].*|(?:self|args|cfg|config|os)\.[\w.]+|[(\[{|>].?")
_LITERAL = r"""["'](?P<value>[^"'\n]{1,2000})["']"""
_NAMED = r"""["'](?P<name>[\w.-]{1,100})["']"""
_GAP = r"[\s+-]{0,200}"  # In a patch, a sign starts each line.
_IN_XML = r"\s{0,80}(?:<!\[CDATA\[)?(?P<value>(?![\"'])[^\s<]{1,2000}?)(?:\]\]>)?\s{0,80}</"
_NAME_APART = tuple(
    re.compile(pattern)
    for pattern in (
        # os.environ.get("NAME", "default")
        rf"(?:get|getenv|putenv|setdefault|pop|DEFINE_string)\({_GAP}{_NAMED}"
        rf"(?:,{_GAP}|\) or ){_LITERAL}",
        # add_argument("-n", "--name", ..., default="default")
        rf"""\({_GAP}(?:["']-\w["'],{_GAP})?{_NAMED},"""
        rf"(?:[^()]|\([^()]{{0,80}}\)){{0,300}}?\bdefault ?= ?{_LITERAL}",
        # {"name": "NAME", "value": "..."}, whose value only YAML leaves unquoted.
        rf"""(?:name|key)["']?[:=] ?["']?(?P<name>[\w.-]{{1,100}})["']?,?{_GAP}"""
        r"""(?:["']?value["']?[:=] ?["']|value: )(?P<value>[^\s"',})]{1,2000})""",
        # ${oc.env:NAME,default} and ${NAME:-default}
        r"\$\{(?:oc\.env:)?(?P<name>\w{1,100})(?:, ?|:[-=])(?P<value>[^\s${}]{1,2000})\}",
        # <name>NAME</name><value>...</value>, <entry key="NAME">...</entry> and <NAME>...</NAME>
        rf"<(?:name|key)>(?P<name>[\w.-]{{1,100}})</\w{{3,4}}>{_GAP}<(?:value|string)>{_IN_XML}",
        rf"<\w{{1,30}} (?:name|key)={_NAMED}[^<>]{{0,200}}(?<!/)>{_IN_XML}",
        rf"<(?P<name>[\w.:-]{{1,100}})(?: [^<>]{{0,200}})?>{_IN_XML}(?P=name)>",
    )
)
_MAY_BE_APART = re.compile(r"[(<$]|value")
_LOGIN = re.compile(
    rf"(?:login|set_credentials)\((?:[^()]{{0,300}}?\b(?P<name>key|token) ?= ?)?{_LITERAL}"
)


def redact_fields(record: dict[str, Any], section: str) -> dict[str, Any]:
    """For one level of a config, whose texts are redacted already. `section` is its own name."""
    lowered = {name.lower(): value for name, value in record.items()}
    label = lowered.get("name", lowered.get("key"))

    def judged(name: str) -> Suspicion:
        is_labelled = name.lower() == "value" and isinstance(label, str)
        return suspicion_of(str(label) if is_labelled else name, section)

    return {name: _redact_field(value, judged(name)) for name, value in record.items()}


def redact_items(items: Sequence[Any]) -> list[Any]:
    """Blank what follows a secret flag, or in a pair the name of a header or a variable."""

    def hides(name: object, value: object) -> bool:
        if not isinstance(name, str) or str(value).startswith("--"):
            return False
        is_header = name.lower() in ("authorization", "cookie") or name.lower().startswith("x-")
        is_variable = len(items) == 2 and name.isupper() and not suspicion_of(str(value))
        is_flag = name.startswith("--") and "=" not in name
        return (is_flag or is_header or is_variable) and is_secret(name, value)

    pairs = zip([None, *items], items, strict=False)
    return [REDACTED if hides(name, value) else value for name, value in pairs]


def redact_arguments(arguments: Sequence[str]) -> list[str]:
    return redact_items([_redact_argument(str(argument)) for argument in arguments])


def redact_text(text: str, *, is_code: bool = False) -> str:
    """In code an unquoted word is a variable, which stays so that the code still runs."""
    text = _redact_known_values(text)
    if "@" in text:
        text = _USER_INFO.sub(lambda url: f"://{REDACTED}@" if _has_secret(url) else url[0], text)
    text = _LOGIN.sub(
        lambda call: _blanked(call, Suspicion.STRONG if call["name"] else Suspicion.WEAK), text
    )
    if not may_name_secret(text):
        return text
    for pattern in _NAME_APART if _MAY_BE_APART.search(text) else ():
        text = pattern.sub(lambda found: _blanked(found, suspicion_of(found["name"])), text)
    return _redact_settings(text, is_code)


def redact_url(url: str) -> str:
    """Like `redact_text`, but what is left can still be parsed."""
    return redact_text(url).replace(f"://{REDACTED}@", "://")


def _redact_field(value: Any, suspicion: Suspicion) -> Any:
    """A section whose name is in doubt loses only the fields that look secret."""
    if isinstance(value, dict) and Suspicion.NONE < suspicion < Suspicion.STRONG:
        has_secret = REDACTED in value.values() or looks_secret(value, suspicion)
        return {
            name: _redact_field(field, inherited(suspicion, name, is_beside_secret=has_secret))
            for name, field in value.items()
        }
    return REDACTED if looks_secret(value, suspicion) else value


def _redact_argument(argument: str) -> str:
    """The shell has taken the quotes away, so the value reaches to the end."""
    name, _, value = argument.partition("=")
    is_setting = re.fullmatch(r"[\w.+-]+", name) and suspicion_of(name) >= Suspicion.STRONG
    return f"{name}={REDACTED}" if is_setting and is_secret(name, value) else redact_text(argument)


def _redact_known_values(text: str) -> str:
    """Those that are credentials under any name."""
    # A template would import `re` again, which fails while Python shuts down.
    text = _AFTER_PREFIX.sub(lambda found: found[1] + REDACTED, text)
    if "://" in text:
        for url in _BETWEEN_URLS.split(os.environ.get("RUNCAST_NOTIFY", "").strip()):
            text = text.replace(url, REDACTED) if "://" in url else text
    if not _LONG_WORD.search(text):
        return text
    # A line at a time, so that a patch keeps its length.
    text = _PRIVATE_KEY.sub(lambda key: key[1] + _KEY_LINE.sub(REDACTED, key[2]), text)
    for name, value in list(os.environ.items()) if _LONG_RUN.search(text) else ():
        if value in text and suspicion_of(name) >= Suspicion.STRONG and is_random(value):
            text = text.replace(value, REDACTED)
    return _TOKEN.sub(REDACTED, text)


def _has_secret(url: re.Match[str]) -> bool:
    if ":" in url["user"]:
        return looks_secret(url["user"].partition(":")[2], Suspicion.ADDED) and "{" not in url[0]
    takes_token = url.string.endswith(_TAKES_TOKEN_AS_USER, 0, url.start())
    return takes_token and looks_secret(url["user"], Suspicion.AMBIGUOUS)


def _blanked(found: re.Match[str], suspicion: Suspicion) -> str:
    if not looks_secret(found["value"], suspicion):
        return found[0]
    start, end = (index - found.start() for index in found.span("value"))
    return found[0][:start] + REDACTED + found[0][end:]


def _redact_settings(text: str, is_code: bool) -> str:
    """Blank the value of `name=value`, `name: value` and `--name value`."""
    pieces, done = [], 0
    for name in _NAME.finditer(text):
        if name.start() >= done and (span := _secret_after(name, is_code)):
            pieces += [text[done : span[0]], REDACTED]
            done = span[1]
    return "".join(pieces) + text[done:]


def _secret_after(name: re.Match[str], is_code: bool) -> tuple[int, int] | None:
    text, suspicion = name.string, suspicion_of(name["name"])
    in_query = text.endswith(("?", "&"), 0, name.start())
    if suspicion and in_query and name["name"].lower().rpartition("-")[2] in _IN_QUERY:
        suspicion = max(suspicion, Suspicion.STRONG)
    if name["prose"]:
        suspicion = min(suspicion, Suspicion.WEAK)
    if not suspicion or not (value := _VALUE.match(text, name.end())):
        return None
    if value["quote"]:
        return value.span("quoted") if looks_secret(value["quoted"], suspicion) else None
    if value["items"]:
        items = re.split(r"""["'], ?["']""", value["items"])
        return value.span("items") if looks_secret(items, suspicion) else None
    word = value["bare"]
    if word.startswith(REDACTED) or _EXPRESSION.fullmatch(word):
        return None
    if is_code and not (name["flag"] or in_query or is_random(word)):
        return None
    if not looks_secret(word if word[0] in "[<" else word.rstrip(".:]|"), suspicion):
        return None
    rest = _REST_OF_VALUE.match(text, value.end())
    return value.start(), (rest or value).end()
