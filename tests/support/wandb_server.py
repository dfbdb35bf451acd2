"""A stand-in for the W&B server, as far as runcast and `wandb.Api` go.

Paths and issues in the comments are those of github.com/wandb/wandb.
"""

import base64
import json
import re
import time
from collections import deque
from dataclasses import dataclass, field, replace
from hashlib import md5
from urllib.parse import quote

from support.loopback import Loopback

KEY = "a" * 40
ENTITY = "lab"

_DATE = "2026-01-01T00:00:00"
_LAST_PAGE = {"__typename": "PageInfo", "endCursor": None, "hasNextPage": False}
_STATES = {0: "finished", 255: "killed"}
_LENGTHS = {
    "name": ("Name", 64),  # The docs of `wandb.init`, on `id`.
    "groupName": ("GroupName", 128),  # The server's answer, as users quote it.
    "jobType": ("JobType", 64),  # wandb/wandb#6402
    "project": ("ProjectName", 128),  # wandb/sdk/wandb_settings.py
}
_CONFIG_BYTES = 15_000_000  # github.com/graphnet-team/graphnet/issues/316
_LINE_BYTES = 10 << 20  # core/internal/filestream/filestream.go
_ARTIFACT_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)  # wandb/sdk/artifacts/artifact.py
_EARLIER_NAMES = {"project": "projectName", "run": "runName"}


class RefusalError(Exception):
    """Its arguments are a status, a message and perhaps headers."""


@dataclass
class StoredRun:
    fields: dict
    state: str = "running"
    history: list = field(default_factory=list)
    summary: str = "{}"
    console: list = field(default_factory=list)
    system: list = field(default_factory=list)
    past: list = field(default_factory=list)
    """The time of each change, and the rows, summary, state and config after it."""


class WandbServer(Loopback):
    def __init__(self):
        self.stopped = set()
        """The project and id of each run whose Stop button was pressed."""
        self.trials = []
        """The configs that an agent is yet to be given."""
        self.runs, self.artifacts, self.blobs = {}, {}, {}
        self.lag = 0
        """The seconds until a change can be read back. W&B's docs promise no bound."""
        self.resume_lags = False
        """Whether what a resuming SDK is told lags too."""
        self.queries_per_minute = None
        """docs.wandb.ai/models/track/limits: GraphQL calls are limited for each user."""
        self.limiting = None
        """A pattern and a count: the call that follows so many matching ones gets a 429."""
        self.reset_seconds = 0.5
        """How long all calls are refused after that. The 429 says so in `RateLimit-Reset`."""
        self.early_calls = 0
        """Those that came before that time was over."""
        self.linked = set()
        """The ids of the artifacts that are linked to a Registry."""
        self._reopens_at = 0
        self.most_rows_a_page = None
        """The docs call the rows of `history` samples, so a page need not be whole."""
        self.required_headers = {}
        """As a company's gateway in front of the API asks for."""
        self.calls = deque(maxlen=100_000)
        """The time and the name of each GraphQL call that was answered."""
        self._deleted, self._blob_times = set(), {}
        super().__init__()

    def delete_run(self, project, id):
        with self.lock:
            del self.runs[project, id]
            self._deleted.add((project, id))

    @property
    def environ(self):
        return {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": KEY}

    def answer(self, request):
        try:
            return self._answer(request)
        except RefusalError as refusal:
            status, message, *headers = refusal.args
            return status, {"errors": [{"message": message}]}, *headers

    def _answer(self, request):
        if request.path.startswith("/blobs/"):
            name = request.path.removeprefix("/blobs/")
            if request.method == "PUT":
                self.blobs[name] = request.body
                self._blob_times.setdefault(name, time.monotonic())
                return 200, b""
            return (200, self.blobs[name]) if name in self.blobs else (404, b"")
        given = base64.b64decode(request.headers.get("Authorization", "").partition(" ")[2])
        if found := re.fullmatch(r"/artifactsV2/(?:[^/]+/){5}([^/]+)/.+", request.path):
            return 200, next(b for b in self.blobs.values() if md5(b).hexdigest() == found[1])
        if found := re.fullmatch(r"/artifacts(?:V2)?/.*?([0-9a-f]{32})(?:/.*)?", request.path):
            return 200, next(b for b in self.blobs.values() if md5(b).hexdigest() == found[1])
        if request.method != "POST":
            return 404, b""
        if given != f"api:{KEY}".encode():
            return 401, {"errors": [{"message": "user is not logged in"}]}
        if any(request.headers[name] != value for name, value in self.required_headers.items()):
            raise RefusalError(403, "the gateway wants its header")
        if request.path.endswith("/file_stream"):
            return 200, self._stream(tuple(request.path.split("/")[3:5]), json.loads(request.body))
        if request.path != "/graphql":
            return 404, b""
        call = json.loads(request.body)
        named = re.search(r"(?:query|mutation)\s+(\w+)", call["query"])
        operation = named[1] if named else "Viewer"  # As earlier SDKs check a key.
        self._count(operation)
        variables = call.get("variables") or {}
        handler = getattr(self, f"_on_{operation}", _describe_types)
        variables = {**variables, **(variables.get("input") or {}), "query": call["query"]}
        for name, earlier in _EARLIER_NAMES.items():
            if earlier in variables and operation not in ("UpsertBucket", "CreateArtifact"):
                variables.setdefault(name, variables[earlier])
        return 200, {"data": handler(variables)}

    def _count(self, operation):
        now = time.monotonic()
        limit = self.queries_per_minute
        if limit is not None and sum(now - then < 60 for then, _ in self.calls) >= limit:
            raise RefusalError(429, "rate limit exceeded")
        self.early_calls += now < self._reopens_at
        if self.limiting and re.fullmatch(self.limiting[0], operation):
            pattern, count = self.limiting
            self.limiting = (pattern, count - 1) if count else None
            self._reopens_at = 0 if count else now + self.reset_seconds
        if now < self._reopens_at:
            reset = {"RateLimit-Reset": f"{self._reopens_at - now + 0.001:.3f}"}
            raise RefusalError(429, "rate limit exceeded", reset)
        self.calls.append((now, operation))

    def _note_change(self, run):
        config = run.fields.get("config", "{}")
        run.past.append((time.monotonic(), len(run.history), run.summary, run.state, config))

    def _shown(self, project, name):
        """The run as it was `lag` seconds ago, or as it was made."""
        run = self.runs.get((project, name))
        if run is None or not self.lag:
            return run
        then = time.monotonic() - self.lag
        _, rows, summary, state, config = max([run.past[0], *(p for p in run.past if p[0] < then)])
        fields = {**run.fields, "config": config}
        return replace(run, fields=fields, history=run.history[:rows], summary=summary, state=state)

    def _stream(self, key, data):
        if key not in self.runs:
            raise RefusalError(404, "the run was not found")
        run, files = self.runs[key], data.get("files") or {}
        if chunk := files.get("wandb-history.jsonl"):
            if any(len(line) > _LINE_BYTES for line in chunk["content"]):
                raise RefusalError(400, "a line is too long")
            # The offset lets a request be repeated without doubling its rows.
            start = chunk["offset"]
            run.history[start : start + len(chunk["content"])] = chunk["content"]
        for name, lines in {"output.log": run.console, "wandb-events.jsonl": run.system}.items():
            if chunk := files.get(name):
                lines[chunk["offset"] : chunk["offset"] + len(chunk["content"])] = chunk["content"]
        if chunk := files.get("wandb-summary.json"):
            run.summary = chunk["content"][-1]
        if data.get("complete"):
            run.state = _STATES.get(data.get("exitcode", 0), "failed")
        self._note_change(run)
        # core/internal/filestream/filestreamimpl.go
        return {"exitcode": None, "limits": {}, "stopped": key in self.stopped}

    def _url(self, name):
        return f"{self.url}/blobs/{quote(name)}"

    def _on_Viewer(self, v):
        user = {"id": "1", "entity": ENTITY, "username": ENTITY, "email": "", "flags": "{}"}
        return {"viewer": {**user, "teams": {"edges": []}}}

    _on_GetDefaultEntity = _on_GetViewer = _on_Viewer

    def _on_ServerFeaturesQuery(self, v):
        return {"serverInfo": {"features": []}}

    def _on_UpsertBucket(self, v):
        given = {name: value for name, value in v.items() if value is not None and name != "query"}
        key = tuple(v["id"].split("/")) if v.get("id") else (v["project"], v["name"])
        if key in self._deleted:  # wandb/wandb#4897 and #10669
            message = f"run {key[1]} was previously created and deleted; try a new run id"
            raise RefusalError(409, message)
        for name, (label, length) in _LENGTHS.items():
            if len(given.get(name, "")) > length:
                raise RefusalError(400, f"invalid parameters: {length} limit exceeded for {label}")
        if not all(0 < len(tag) <= 64 for tag in given.get("tags", ())):  # wandb_settings.py
            raise RefusalError(400, "a tag must have 1 to 64 characters")
        if len(given.get("config", "").encode()) > _CONFIG_BYTES:
            raise RefusalError(400, "run config cannot exceed 15 MB")
        is_new = key not in self.runs
        run = self.runs.setdefault(key, StoredRun({"project": key[0], "name": key[1]}))
        run.summary = given.pop("summaryMetrics", run.summary)  # wandb/apis/public/summary.py
        run.fields.update(given)
        if not v.get("id"):
            run.state = "running"
        self._note_change(run)
        return {"upsertBucket": {"bucket": self._bucket(run), "inserted": is_new}}

    def _bucket(self, run):
        project, name = run.fields["project"], run.fields["name"]
        entity = run.fields.get("entity") or ENTITY
        return {
            "id": f"{project}/{name}",
            "projectId": "1",
            "name": name,
            "displayName": run.fields.get("displayName"),
            "group": run.fields.get("groupName"),
            "tags": run.fields.get("tags", []),
            "sweepName": None,
            "config": run.fields.get("config", "{}"),
            "project": {"id": "1", "name": project, "entity": {"id": "1", "name": entity}},
            "state": run.state,
            "summaryMetrics": run.summary,
            "historyLineCount": len(run.history),
            "historyTail": json.dumps(run.history[-1:]),
            "historyKeys": {
                "lastStep": json.loads(run.history[-1])["_step"] if run.history else -1
            },
        }

    def _on_RunResumeStatus(self, v):
        key = (v["project"], v["name"])
        run = self._shown(*key) if self.resume_lags else self.runs.get(key)
        bucket = run and {
            **self._bucket(run),
            "logLineCount": len(run.console),
            "eventsLineCount": len(run.system),
            "eventsTail": "[]",
            "wandbConfig": '{"t": 1}',
        }
        entity = {"id": "1", "name": ENTITY}
        return {"model": {"id": "1", "name": v["project"], "entity": entity, "bucket": bucket}}

    def _on_Run(self, v):
        run = self._shown(v["project"], v["name"])
        return {"project": {"run": run and self._bucket(run)}}

    _on_RunHistoryKeys = _on_Run

    def _on_RuncastRun(self, v):
        """Only the fields that were asked for."""
        if run := self._on_Run(v)["project"]["run"]:
            run["files"] = self._files(v, v.get("files", ()))
            asked = re.findall(r"\w+", v["query"].partition("run(name: $name)")[2])
            run = {name: value for name, value in run.items() if name in asked}
        return {"project": {"run": run}}

    def _on_RuncastHistory(self, v):
        lines = self._shown(v["project"], v["name"]).history
        page = [line for line in lines if v["first"] <= json.loads(line)["_step"] < v["end"]]
        return {"project": {"run": {"history": page[: v["count"]][: self.most_rows_a_page]}}}

    def _on_RuncastArtifact(self, v):
        artifact = self._named(v["project"], *v["name"].split(":"))
        node = artifact and {**self._artifact(artifact), "createdBy": {"name": artifact["runName"]}}
        return {"project": {"artifact": node}}

    _on_ArtifactByName = _on_ArtifactManifest = _on_RuncastArtifact

    def _on_RuncastLinks(self, v):
        """wandb/sdk/artifacts/artifact.py, `_fetch_linked_artifacts`"""
        kinds = ["ArtifactSequence", *["ArtifactPortfolio"] * (v["id"] in self.linked)]
        nodes = [{"artifactCollection": {"__typename": kind}} for kind in kinds]
        return {"artifact": {"artifactMemberships": _page(nodes)}}

    def _on_RunFullHistory(self, v):
        return {"project": {"run": {"history": self.runs[v["project"], v["name"]].history}}}

    def _on_Runs(self, v):
        runs = [run for (project, _), run in self.runs.items() if project == v["project"]]
        edges = [{"node": self._bucket(run), "cursor": ""} for run in runs]
        page = {"edges": edges, "pageInfo": _LAST_PAGE}
        return {"project": {"internalId": "1", "runCount": len(runs), "runs": page}}

    def _on_UpsertSweep(self, v):
        project = {"id": "1", "name": v["projectName"], "entity": {"id": "1", "name": ENTITY}}
        return {"upsertSweep": {"sweep": {"name": "sweep1", "project": project}}}

    def _on_CreateAgent(self, v):
        return {"createAgent": {"agent": {"id": "agent1"}}}

    def _on_Heartbeat(self, v):
        commands = []
        if self.trials and not json.loads(v["runState"]):
            config = {key: {"value": value} for key, value in self.trials.pop(0).items()}
            commands = [{"type": "run", "run_id": f"trial{len(self.trials)}", "args": config}]
        return {"agentHeartbeat": {"agent": {"id": "agent1"}, "commands": json.dumps(commands)}}

    def _on_RunStoppedStatus(self, v):
        run = (v.get("project") or v.get("projectName"), v.get("name") or v.get("runId"))
        return {"project": {"run": {"stopped": run in self.stopped}}}

    def _on_CreateRunFiles(self, v):
        folder = f"{v['project']}/{v['run']}"
        files = [{"name": name, "uploadUrl": self._url(f"{folder}/{name}")} for name in v["files"]]
        return {"createRunFiles": {"runID": folder, "uploadHeaders": [], "files": files}}

    def _on_RunFiles(self, v):
        files = self._files(v, v["fileNames"])
        return {"project": {"run": {"fileCount": len(files["edges"]), "files": files}}}

    def _files(self, v, names):
        """wandb/sdk/wandb_run.py, `restore`: a file that does not exist has the md5 "0"."""
        nodes = []
        for name in names:
            key = f"{v['project']}/{v['name']}/{name}"
            is_shown = key in self.blobs and self._blob_times[key] <= time.monotonic() - self.lag
            content = self.blobs[key] if is_shown else b""
            digest = base64.b64encode(md5(content).digest()).decode() if is_shown else "0"
            urls = dict.fromkeys(("url", "directUrl"), self._url(key))
            nodes.append(
                {"id": name, "name": name, "sizeBytes": len(content), "md5": digest, **urls}
            )
        return _page(nodes)

    def _on_ArtifactType(self, v):
        return {"project": {"artifact": None}}

    def _versions(self, project, collection):
        return [
            artifact
            for artifact in self.artifacts.values()
            if (artifact["projectName"], artifact["artifactCollectionName"])
            == (project, collection)
        ]

    def _on_CreateArtifact(self, v):
        versions = self._versions(v["projectName"], v["artifactCollectionName"])
        if not _ARTIFACT_NAME.fullmatch(v["artifactCollectionName"]):
            raise RefusalError(400, "invalid artifact name")
        # wandb/sdk/wandb_run.py, `_assert_can_log_artifact`
        if any(a["artifactTypeName"] != v["artifactTypeName"] for a in versions):
            raise RefusalError(400, "the artifact already exists with type of another name")
        alike = (a for a in versions if a["digest"] == v["digest"] and a["state"] == "COMMITTED")
        aliases = [alias["alias"] for alias in v.get("aliases") or ()]
        if artifact := next(alike, None):
            # The same content makes no new version. It only takes the aliases.
            self._give(artifact, aliases)
        else:
            id = f"artifact{len(self.artifacts):04}"  # Earlier SDKs decode it as base64.
            artifact = {**v, "id": id, "state": "PENDING", "index": len(versions), "files": []}
            self.artifacts[id] = {**artifact, "aliases": [], "wanted": aliases}
        node = {"id": artifact["id"], "state": artifact["state"], "artifactSequence": {}}
        return {"createArtifact": {"artifact": node}}

    def _give(self, artifact, aliases):
        for other in self._versions(artifact["projectName"], artifact["artifactCollectionName"]):
            other["aliases"] = [alias for alias in other["aliases"] if alias not in aliases]
        artifact["aliases"] += aliases

    def _on_CreateArtifactManifest(self, v):
        url = self._url(f"{v['artifactID']}.manifest")
        file = {"id": "1", "uploadUrl": url, "uploadHeaders": []}
        return {
            "createArtifactManifest": {"artifactManifest": {"id": v["artifactID"], "file": file}}
        }

    def _on_UpdateArtifactManifest(self, v):
        created = self._on_CreateArtifactManifest({"artifactID": v["artifactManifestID"]})
        return {"updateArtifactManifest": created["createArtifactManifest"]}

    def _on_CreateArtifactFiles(self, v):
        nodes = []
        for file in v["artifactFiles"]:
            self.artifacts[file["artifactID"]]["files"].append(file["name"])
            url = self._url(f"{file['artifactID']}/{file['name']}")
            nodes.append(
                {"uploadUrl": url, "uploadHeaders": [], "artifact": {"id": file["artifactID"]}}
            )
        return {"createArtifactFiles": {"files": _page(nodes)}}

    def _on_CommitArtifact(self, v):
        artifact = self.artifacts[v["artifactID"]]
        artifact["state"] = "COMMITTED"
        self._give(artifact, artifact["wanted"])
        return {
            "commitArtifact": {"artifact": {"id": artifact["id"], "digest": artifact["digest"]}}
        }

    def _on_DeleteArtifact(self, v):
        self.artifacts[v["artifactID"]].update(state="DELETED", aliases=[])
        return {"result": {"artifact": {"id": v["artifactID"]}}}

    def _on_AddAliases(self, v):
        self._give(self.artifacts[v["artifactID"]], [entry["alias"] for entry in v["aliases"]])
        return {"addAliases": {"success": True}}

    def _on_UseArtifact(self, v):
        return {"useArtifact": {"artifact": {"id": v["artifactID"]}}}

    def _on_ArtifactByID(self, v):
        return {"artifact": self._artifact(self.artifacts[v["id"]])}

    _on_ArtifactByIDShort = _on_ArtifactByID

    def _on_ArtifactFileUrls(self, v):
        return {"artifact": {"files": self._file_urls(self.artifacts[v["id"]])}}

    _on_ArtifactFileURLs = _on_ArtifactFileUrls

    def _on_ServerInfo(self, v):
        return {"serverInfo": {"cliVersionInfo": {"max_cli_version": "1.0.0"}}}

    def _on_RunOutputArtifacts(self, v):
        nodes = [
            self._artifact(a)
            for a in self.artifacts.values()
            if (a["projectName"], a["runName"], a["state"]) == (v["project"], v["run"], "COMMITTED")
        ]
        page = {"totalCount": len(nodes), **_page(nodes)}
        return {"project": {"run": {"artifacts": page, "outputArtifacts": page}}}

    def _named(self, project, collection, alias):
        versions = self._versions(project, collection)
        return next((a for a in versions if alias in (f"v{a['index']}", *a["aliases"])), None)

    def _on_ArtifactMembershipByName(self, v):
        artifact = self._named(v["project"], *v["name"].split(":"))
        node = artifact and self._artifact(artifact)
        membership = node and {
            **{name: node[name] for name in ("id", "versionIndex", "createdAt", "aliases")},
            "__typename": "ArtifactCollectionMembership",
            "artifactCollection": node["artifactSequence"],
            "artifact": node,
        }
        return {"project": {"artifactCollectionMembership": membership}}

    def _on_FetchArtifactManifest(self, v):
        file = {"directUrl": self._url(f"{v['id']}.manifest")}
        return {"artifact": {"currentManifest": {"file": file}}}

    def _on_GetArtifactMembershipFileUrls(self, v):
        artifact = self._named(v["project"], v["collection"], v["alias"])
        collection = {
            "__typename": "ArtifactSequence",
            "artifactMembership": {"files": self._file_urls(artifact)},
        }
        return {"project": {"artifactCollection": collection}}

    def _file_urls(self, artifact):
        urls = {name: self._url(f"{artifact['id']}/{name}") for name in artifact["files"]}
        return _page([{"__typename": "File", "name": n, "directUrl": u} for n, u in urls.items()])

    def _artifact(self, artifact):
        project = {"id": "1", "internalId": "1", "name": artifact["projectName"]}
        sequence = {
            "__typename": "ArtifactSequence",
            "name": artifact["artifactCollectionName"],
            "project": {**project, "entity": {"name": ENTITY}, "entityName": ENTITY},
        }
        aliases = [
            {
                "__typename": "ArtifactAlias",
                "id": alias,
                "alias": alias,
                "artifactCollection": sequence,
            }
            for alias in (*artifact["aliases"], f"v{artifact['index']}")
        ]
        return {
            **dict.fromkeys(("description", "historyStep", "commitHash", "updatedAt")),
            **{name: artifact.get(name) for name in ("id", "state", "digest", "metadata")},
            "__typename": "Artifact",
            "artifactSequence": sequence,
            "artifactType": {"name": artifact["artifactTypeName"]},
            "versionIndex": artifact["index"],
            "aliases": aliases,
            "tags": [],
            "ttlDurationSeconds": -2,
            "ttlIsInherited": True,
            "size": 0,
            "fileCount": len(artifact["files"]),
            "createdAt": _DATE,
            "currentManifest": {"file": {"directUrl": self._url(f"{artifact['id']}.manifest")}},
        }


def _describe_types(v):
    """Earlier SDKs ask which fields the server has. It names none that is optional."""
    fields = [{"name": name} for name in ("id", "tags", "ttlDurationSeconds", "ttlIsInherited")]
    fields = [{**entry, "args": []} for entry in fields]
    keys = [alias or "__type" for alias in re.findall(r"(?:(\w+): *)?__type\(", v["query"])]
    return {key: {"name": key, "fields": fields, "inputFields": fields} for key in keys}


def _page(nodes):
    return {"edges": [{"node": node, "cursor": ""} for node in nodes], "pageInfo": _LAST_PAGE}
