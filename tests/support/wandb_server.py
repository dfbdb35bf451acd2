"""A stand-in for the W&B server, as far as runcast and `wandb.Api` go."""

import base64
import json
import re
from dataclasses import dataclass, field
from hashlib import md5
from urllib.parse import quote

from support.loopback import Loopback

KEY = "a" * 40
ENTITY = "lab"

_DATE = "2026-01-01T00:00:00"
_LAST_PAGE = {"__typename": "PageInfo", "endCursor": None, "hasNextPage": False}
_STATES = {0: "finished", 255: "killed"}


@dataclass
class StoredRun:
    fields: dict
    state: str = "running"
    history: list = field(default_factory=list)
    summary: str = "{}"


class WandbServer(Loopback):
    def __init__(self):
        self.trials = []
        """The configs that an agent is yet to be given."""
        self.runs, self.artifacts, self.blobs = {}, {}, {}
        super().__init__()

    @property
    def environ(self):
        return {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": KEY}

    def answer(self, request):
        if request.path.startswith("/blobs/"):
            name = request.path.removeprefix("/blobs/")
            if request.method == "PUT":
                self.blobs[name] = request.body
                return 200, b""
            return (200, self.blobs[name]) if name in self.blobs else (404, b"")
        given = base64.b64decode(request.headers.get("Authorization", "").partition(" ")[2])
        if found := re.fullmatch(r"/artifactsV2/(?:[^/]+/){5}([^/]+)/.+", request.path):
            return 200, next(b for b in self.blobs.values() if md5(b).hexdigest() == found[1])
        if request.method != "POST":
            return 404, b""
        if given != f"api:{KEY}".encode():
            return 401, {"errors": [{"message": "user is not logged in"}]}
        if request.path.endswith("/file_stream"):
            return 200, self._stream(tuple(request.path.split("/")[3:5]), json.loads(request.body))
        if request.path != "/graphql":
            return 404, b""
        call = json.loads(request.body)
        operation = re.search(r"(?:query|mutation)\s+(\w+)", call["query"])[1]
        variables = call.get("variables") or {}
        handler = getattr(self, f"_on_{operation}", lambda variables: {})
        return 200, {"data": handler({**variables, **variables.get("input", {})})}

    def _stream(self, key, data):
        run, files = self.runs[key], data.get("files", {})
        if chunk := files.get("wandb-history.jsonl"):
            # The offset lets a request be repeated without doubling its rows.
            start = chunk["offset"]
            run.history[start : start + len(chunk["content"])] = chunk["content"]
        if chunk := files.get("wandb-summary.json"):
            run.summary = chunk["content"][-1]
        if data.get("complete"):
            run.state = _STATES.get(data.get("exitcode", 0), "failed")
        return {"exitcode": None, "limits": {}}

    def _url(self, name):
        return f"{self.url}/blobs/{quote(name)}"

    def _on_Viewer(self, v):
        user = {"id": "1", "entity": ENTITY, "username": ENTITY, "email": "", "flags": "{}"}
        return {"viewer": {**user, "teams": {"edges": []}}}

    _on_GetDefaultEntity = _on_GetViewer = _on_Viewer

    def _on_ServerFeaturesQuery(self, v):
        return {"serverInfo": {"features": []}}

    def _on_UpsertBucket(self, v):
        given = {name: value for name, value in v.items() if value is not None}
        key = tuple(v["id"].split("/")) if v.get("id") else (v["project"], v["name"])
        is_new = key not in self.runs
        run = self.runs.setdefault(key, StoredRun({"project": key[0], "name": key[1]}))
        run.fields.update(given)
        if not v.get("id"):
            run.state = "running"
        return {"upsertBucket": {"bucket": self._bucket(run), "inserted": is_new}}

    def _bucket(self, run):
        project, name = run.fields["project"], run.fields["name"]
        return {
            "id": f"{project}/{name}",
            "projectId": "1",
            "name": name,
            "displayName": run.fields.get("displayName"),
            "group": run.fields.get("groupName"),
            "tags": run.fields.get("tags", []),
            "config": run.fields.get("config", "{}"),
            "project": {"id": "1", "name": project, "entity": {"id": "1", "name": ENTITY}},
            "state": run.state,
            "summaryMetrics": run.summary,
            "historyLineCount": len(run.history),
            "historyKeys": {
                "lastStep": json.loads(run.history[-1])["_step"] if run.history else -1
            },
        }

    def _on_RunResumeStatus(self, v):
        run = self.runs.get((v["project"], v["name"]))
        bucket = run and {
            **self._bucket(run),
            "logLineCount": 0,
            "eventsLineCount": 0,
            "historyTail": json.dumps(run.history[-1:]),
            "eventsTail": "[]",
            "wandbConfig": '{"t": 1}',
        }
        entity = {"id": "1", "name": ENTITY}
        return {"model": {"id": "1", "name": v["project"], "entity": entity, "bucket": bucket}}

    def _on_Run(self, v):
        run = self.runs.get((v["project"], v["name"]))
        return {"project": {"run": run and self._bucket(run)}}

    _on_RunHistoryKeys = _on_Run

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
        return {"project": {"run": {"stopped": False}}}

    def _on_CreateRunFiles(self, v):
        folder = f"{v['project']}/{v['run']}"
        files = [{"name": name, "uploadUrl": self._url(f"{folder}/{name}")} for name in v["files"]]
        return {"createRunFiles": {"runID": folder, "uploadHeaders": [], "files": files}}

    def _on_RunFiles(self, v):
        urls = {name: self._url(f"{v['project']}/{v['name']}/{name}") for name in v["fileNames"]}
        nodes = [
            {"id": name, "name": name, "url": url, "directUrl": url, "sizeBytes": 1, "md5": ""}
            for name, url in urls.items()
        ]
        return {"project": {"run": {"fileCount": len(nodes), "files": _page(nodes)}}}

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
        alike = (a for a in versions if a["digest"] == v["digest"] and a["state"] == "COMMITTED")
        aliases = [alias["alias"] for alias in v.get("aliases") or ()]
        if artifact := next(alike, None):
            # The same content makes no new version. It only takes the aliases.
            self._give(artifact, aliases)
        else:
            id = f"artifact{len(self.artifacts)}"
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

    def _on_UseArtifact(self, v):
        return {"useArtifact": {"artifact": {"id": v["artifactID"]}}}

    def _on_ArtifactByID(self, v):
        return {"artifact": self._artifact(self.artifacts[v["id"]])}

    def _on_RunOutputArtifacts(self, v):
        nodes = [
            self._artifact(a)
            for a in self.artifacts.values()
            if (a["projectName"], a["runName"], a["state"]) == (v["project"], v["run"], "COMMITTED")
        ]
        return {"project": {"run": {"artifacts": {"totalCount": len(nodes), **_page(nodes)}}}}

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
        nodes = [
            {"__typename": "File", "name": name, "directUrl": self._url(f"{artifact['id']}/{name}")}
            for name in artifact["files"]
        ]
        collection = {
            "__typename": "ArtifactSequence",
            "artifactMembership": {"files": _page(nodes)},
        }
        return {"project": {"artifactCollection": collection}}

    def _artifact(self, artifact):
        project = {"id": "1", "internalId": "1", "name": artifact["projectName"]}
        sequence = {
            "__typename": "ArtifactSequence",
            "name": artifact["artifactCollectionName"],
            "project": {**project, "entity": {"name": ENTITY}},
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
        }


def _page(nodes):
    return {"edges": [{"node": node, "cursor": ""} for node in nodes], "pageInfo": _LAST_PAGE}
