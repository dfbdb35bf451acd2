"""Asks the W&B server about one run, with that run's own settings.

`wandb.Api` would drop the run's headers and proxies, make several requests for one answer, and
repeat those that hit a rate limit. Each field here is one that the SDK itself asks for.
"""

from __future__ import annotations

import base64
import contextlib
import http.client
import json
import math
import os
import re
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runcast.integrations.wandb import _private
from runcast.integrations.wandb._settings import key_of

_TIMEOUT_SECONDS = 20.0
_FILES_AT_ONCE = 500
_ROWS_AT_ONCE = 5000
_FIRST_PAUSE = 1.0  # The docs ask for this much between requests.
_LONGEST_PAUSE = 300.0

_OF_RUN = """query {name}($entity: String!, $project: String!, $name: String!{variables}) {{
  project(name: $project, entityName: $entity) {{ run(name: $name) {{ {fields} }} }}
}}"""
_FILES = "files(names: $files, first: $count) { edges { node { name sizeBytes md5 } } }"
_ARTIFACT = """query RuncastArtifact($entity: String!, $project: String!, $name: String!) {
  project(name: $project, entityName: $entity) {
    artifact(name: $name) { id state aliases { alias } createdBy { ... on Run { name } } }
  }
}"""
_LINKS = """query RuncastLinks($id: ID!) {
  artifact(id: $id) { artifactMemberships { edges { node { artifactCollection { __typename } } } } }
}"""
_OUTPUTS = """query RunOutputArtifacts(
  $entity: String!, $project: String!, $run: String!, $cursor: String
) {
  project(name: $project, entityName: $entity) { run(name: $run) {
    outputArtifacts(after: $cursor, first: 100) {
      pageInfo { endCursor hasNextPage }
      edges { node { id state versionIndex metadata aliases { alias } artifactSequence { name } } }
    }
  } }
}"""
_DELETE = """mutation DeleteArtifact($input: DeleteArtifactInput!) {
  deleteArtifact(input: $input) { artifact { id } }
}"""
_RELABEL = """mutation UpsertBucket($id: String!, $displayName: String, $tags: [String!]) {
  upsertBucket(input: {id: $id, displayName: $displayName, tags: $tags}) { bucket { id } }
}"""
_SET_SUMMARY = """mutation UpsertBucket($id: String!, $summaryMetrics: JSONString) {
  upsertBucket(input: {id: $id, summaryMetrics: $summaryMetrics}) { bucket { id } }
}"""
_ADD_ALIASES = """mutation AddAliases($input: AddAliasesInput!) {
  addAliases(input: $input) { success }
}"""

_closed_until: dict[str, float] = {}
"""When each server takes requests again. Its limit is the user's, so all runs share this."""


class ServerError(ConnectionError):
    """A request failed, which says nothing of what the server has."""

    retry_after = 0.0


class RateLimitError(ServerError):
    """The server has asked for a pause. Any thread may raise it."""


@dataclass(frozen=True)
class View:
    """What the server shows of a run at one moment. It never changes."""

    state: str
    rows: int
    last_row: dict[str, Any]
    summary: dict[str, Any]
    config: dict[str, Any]
    files: set[str]
    """Those of the files asked for that it has."""


@dataclass(frozen=True)
class Version:
    """One version of an artifact, as the server lists it."""

    id: str
    number: int
    name: str
    aliases: list[str]
    metadata: dict[str, Any]


def is_numbered(alias: str) -> bool:
    return re.fullmatch(r"v\d+", alias) is not None


class Server:
    """Owns the address of one run on its server. Only the backend's thread uses it."""

    def __init__(self, settings: Any, where: Mapping[str, Any], patience: float = 0) -> None:
        """Each request waits up to `patience` seconds for a rate limit to pass."""
        self._settings, self._patience = settings, patience
        self.id = str(where["id"])
        self._project = {"entity": where["entity"], "project": where["project"]}
        self._opener: urllib.request.OpenerDirector | None = None

    def view(self, files: Iterable[str] = (), with_config: bool = False) -> View | None:
        """None if it has no such run. One request, and one more for each further 500 files."""
        names = sorted(files)
        fields = "state historyLineCount historyTail summaryMetrics" + " config" * with_config
        if (run := self._run_with_files(fields, names[:_FILES_AT_ONCE])) is None:
            return None
        stored = _stored_files(run)
        for start in range(_FILES_AT_ONCE, len(names), _FILES_AT_ONCE):
            more = self._run_with_files("state", names[start : start + _FILES_AT_ONCE])
            stored |= _stored_files(more or {})
        with _understood():
            tail = _parsed(run.get("historyTail")) or [{}]
            config = _parsed(run.get("config")) or {}
            return View(
                str(run.get("state")),
                int(run.get("historyLineCount") or 0),
                _parsed(tail[-1]),
                _parsed(run.get("summaryMetrics")) or {},
                {key: e.get("value") for key, e in config.items() if isinstance(e, dict)},
                stored,
            )

    def is_stopped(self) -> bool:
        with _understood():
            return bool(self._run("RunStoppedStatus", "stopped")["stopped"])

    def history(self, view: View) -> Iterator[dict[str, Any]]:
        declared = ", $first: Int64!, $end: Int64!, $count: Int!"
        fields = "history(minStep: $first, maxStep: $end, samples: $count)"
        for first in range(0, max(view.rows, view.last_row.get("_step", -1) + 1), _ROWS_AT_ONCE):
            page = {"first": first, "end": first + _ROWS_AT_ONCE, "count": _ROWS_AT_ONCE}
            with _understood():
                run = self._run("RuncastHistory", fields, declared, **page)
                rows = [_parsed(line) for line in run["history"]]
            yield from rows

    def models(self, collection: str) -> list[Version]:
        """Those that the run has logged there, the oldest first."""
        found, page = [], {"hasNextPage": True, "endCursor": None}
        prefix = "{entity}/{project}/".format(**self._project) + collection
        with _understood():
            while page["hasNextPage"]:
                variables = {**self._project, "run": self.id, "cursor": page["endCursor"]}
                listed = self._ask(_OUTPUTS, variables)["project"]["run"]["outputArtifacts"]
                page = listed["pageInfo"]
                for node in (edge["node"] for edge in listed["edges"]):
                    number, place = node["versionIndex"], node["artifactSequence"]["name"]
                    aliases = [a["alias"] for a in node["aliases"] if not is_numbered(a["alias"])]
                    if (place, node["state"]) == (collection, "COMMITTED"):
                        name, metadata = f"{prefix}:v{number}", _parsed(node["metadata"]) or {}
                        found.append(Version(node["id"], number, name, aliases, metadata))
        return sorted(found, key=lambda version: version.number)

    def artifact(self, name: str) -> dict[str, Any] | None:
        """A stored version in the run's project, by `<collection>:<alias>`."""
        data = self._ask(_ARTIFACT, {**self._project, "name": name.rpartition("/")[2]})
        found: dict[str, Any] | None = (data.get("project") or {}).get("artifact")
        return found if found and found.get("state") == "COMMITTED" else None

    def is_linked(self, id: str) -> bool:
        """To a Registry, or any other collection of links."""
        with _understood():
            edges = self._ask(_LINKS, {"id": id})["artifact"]["artifactMemberships"]["edges"]
            kinds = [edge["node"]["artifactCollection"] or {} for edge in edges]
            # One that this user may not see has no type.
            return any(kind.get("__typename") != "ArtifactSequence" for kind in kinds)

    def delete_artifact(self, id: str) -> None:
        self._ask(_DELETE, {"input": {"artifactID": id}})

    def add_alias(self, id: str, collection: str, alias: str) -> None:
        names = {f"{key}Name": value for key, value in self._project.items()}
        aliases = [{**names, "artifactCollectionName": collection, "alias": alias}]
        self._ask(_ADD_ALIASES, {"input": {"artifactID": id, "aliases": aliases}})

    def relabel(self, name: str | None, change_tags: Callable[[list[str]], list[str]]) -> None:
        """The SDK can neither remove the last tag, nor do this without reopening the run."""
        if (run := self._run("RuncastRun", "id displayName tags")) is None:
            raise ServerError("the server does not show the run yet")
        with _understood():
            labels = {
                "displayName": name or run["displayName"],
                "tags": change_tags(run["tags"] or []),
            }
            self._ask(_RELABEL, {"id": run["id"], **labels})

    def set_runtime(self, seconds: float, is_last: Callable[[dict[str, Any]], bool]) -> bool:
        """The SDK ends a run with its own time. Only a summary that is final may be replaced."""
        with _understood():
            run = self._run("RuncastRun", "id state summaryMetrics")
            summary = _parsed(run["summaryMetrics"])
            if run["state"] == "running" or not is_last(summary):
                return False
            own = {**summary.get("_wandb", {}), "runtime": round(seconds)}
            text = json.dumps({**summary, "_runtime": seconds, "_wandb": own})
            self._ask(_SET_SUMMARY, {"id": run["id"], "summaryMetrics": text})
        return True

    def _run_with_files(self, fields: str, names: Sequence[str]) -> Any:
        if not names:
            return self._run("RuncastRun", fields)
        declared = ", $files: [String], $count: Int"
        return self._run(
            "RuncastRun", f"{fields} {_FILES}", declared, files=names, count=len(names)
        )

    def _run(self, title: str, fields: str, declared: str = "", **variables: Any) -> Any:
        """None if it has no such run."""
        query = _OF_RUN.format(name=title, variables=declared, fields=fields)
        data = self._ask(query, {**self._project, "name": self.id, **variables})
        return (data.get("project") or {}).get("run")

    def _ask(self, query: str, variables: Mapping[str, Any]) -> dict[str, Any]:
        """After a 429 only this request is repeated, so a long reading goes on where it was."""
        url, pause = self._settings.base_url, _FIRST_PAUSE
        ready = time.monotonic()
        deadline = ready + self._patience
        while (ready := max(ready, _closed_until.get(url, 0))) <= deadline:
            if (wait := ready - time.monotonic()) > 0:
                time.sleep(wait)
                continue  # Another run may have been told to wait longer.
            try:
                return self._ask_once(query, variables)
            except RateLimitError as error:
                _closed_until[url] = max(
                    _closed_until.get(url, 0), time.monotonic() + error.retry_after
                )
                ready, pause = time.monotonic() + (error.retry_after or pause), 2 * pause
        failure = RateLimitError("cannot read the run back (HTTP 429: W&B's rate limit is used up)")
        failure.retry_after = ready - time.monotonic()
        raise failure

    def _ask_once(self, query: str, variables: Mapping[str, Any]) -> dict[str, Any]:
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(f"{self._settings.base_url.rstrip('/')}/graphql", body)
        try:
            for name, value in self._headers().items():
                request.add_unredirected_header(name, value)
            self._opener = self._opener or _opener(self._settings)
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                answer = json.load(response)
        except (OSError, ValueError, LookupError, http.client.HTTPException) as error:
            failure = ServerError(f"cannot read the run back ({error})")
            if isinstance(error, urllib.error.HTTPError):
                failure = RateLimitError() if error.code == 429 else failure
                failure.retry_after = _seconds_in(error.headers["Retry-After"]) or (
                    _seconds_in(error.headers["RateLimit-Reset"]) if error.code == 429 else 0
                )
                error.close()
            raise failure from error
        with _understood():
            if answer.get("errors"):
                raise ServerError(f"cannot read the run back ({answer['errors'][0]['message']})")
            return dict(answer["data"])

    def _headers(self) -> dict[str, str]:
        settings = self._settings
        if settings.identity_token_file:  # The SDK keeps its access token in this file.
            saved = json.loads(Path(settings.credentials_file).read_bytes())
            login = f"Bearer {saved['credentials'][settings.base_url]['access_token']}"
        else:
            login = f"Basic {base64.b64encode(f'api:{key_of(settings)}'.encode()).decode()}"
        ours = {"Content-Type": "application/json", "User-Agent": "runcast", "Authorization": login}
        return {**ours, **(_private.find(_private.HEADERS, settings) or {})}


def _seconds_in(header: str | None) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(header or 0)) < math.inf:
            return min(seconds, _LONGEST_PAUSE)
    return 0.0


def _opener(settings: Any) -> urllib.request.OpenerDirector:
    context = ssl.create_default_context()
    with contextlib.suppress(ImportError, OSError):  # Some builds of Python come with no roots.
        import certifi

        context.load_verify_locations(os.environ.get("REQUESTS_CA_BUNDLE") or certifi.where())
    if settings.insecure_disable_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    named = {"http": settings.http_proxy, "https": settings.https_proxy}
    proxies = {**urllib.request.getproxies(), **(getattr(settings, "x_proxies", None) or {})}
    proxies.update({scheme: url for scheme, url in named.items() if url})
    return urllib.request.build_opener(
        urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=context)
    )


def _stored_files(run: Mapping[str, Any]) -> set[str]:
    """It answers for every name, and gives a file that it lacks no size and the digest "0"."""
    with _understood():
        nodes = [edge["node"] for edge in (run.get("files") or {}).get("edges", ())]
        return {n["name"] for n in nodes if n["sizeBytes"] or n["md5"] not in (None, "", "0")}


def _parsed(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


@contextlib.contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ServerError(f"cannot read the run back (an unknown answer: {error!r})") from error
