"""A stand-in for ClearML's API server and file server, as far as runcast and the readers go."""

import base64
import copy
import email
import json
import re
import time
import uuid
from urllib.parse import unquote

import jwt

from support.loopback import Loopback

KEY, SECRET = "test-key", "test-secret"

_FLOAT32_MAX = 3.4028234663852886e38
_STATUSES = {"started": "in_progress", "completed": "completed", "failed": "failed"}


class Refusal(Exception):
    pass


class ClearMLServer(Loopback):
    def __init__(self):
        self.projects, self.tasks, self.models = {}, {}, {}
        self.events = {}
        self.files = {}
        super().__init__()

    @property
    def environ(self):
        return {
            "CLEARML_API_HOST": self.url,
            "CLEARML_WEB_HOST": self.url,
            "CLEARML_FILES_HOST": f"{self.url}/files",
            "CLEARML_API_ACCESS_KEY": KEY,
            "CLEARML_API_SECRET_KEY": SECRET,
        }

    def answer(self, request):
        if request.path.startswith("/files"):
            return self._file(request)
        service, action = request.path.rpartition("/")[2].split(".")
        try:
            if action == "login":
                status, data = self._login(request)
            elif action == "add_batch":
                status, data = 200, self._add(list(map(json.loads, request.body.splitlines())))
            else:
                status, data = 200, self._call(service, action, json.loads(request.body or "{}"))
            message = "OK" if status == 200 else "Unauthorized (invalid credentials)"
        except (Refusal, LookupError, NotImplementedError) as refusal:  # Else the SDK retries.
            status, data, message = 400, {}, repr(refusal)
        endpoint = {"name": f"{service}.{action}", "requested_version": "2.23"}
        meta = {"id": "0", "trx": "0", "endpoint": {**endpoint, "actual_version": "1.0"}}
        result = {"result_code": status, "result_subcode": 0, "result_msg": message}
        return status, {"meta": {**meta, **result, "error_stack": ""}, "data": data}

    def _login(self, request):
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic" and base64.b64decode(given).decode() != f"{KEY}:{SECRET}":
            return 401, {}
        claims = {
            "exp": int(time.time()) + 30 * 86400,
            "api_version": "2.34",
            "server_version": "2.3.0",
            "feature_set": "basic",
            "identity": {"user": "tests", "user_name": "tests", "company": "c"},
        }
        return 200, {"token": jwt.encode(claims, "x" * 32)}

    def _file(self, request):
        path = request.path.removeprefix("/files").lstrip("/")
        if request.method == "POST":
            head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
            for part in email.message_from_bytes(head + request.body).get_payload():
                name = part.get_param("name", header="Content-Disposition")
                self.files[unquote(name).lstrip("/").removeprefix("files/")] = part.get_payload(
                    decode=True
                )
            return 200, []
        if path not in self.files:
            return (404, b"") if path else (200, b"OK")
        return 200, self.files.pop(path) if request.method == "DELETE" else self.files[path]

    def _call(self, service, action, data):
        if handler := getattr(self, f"_{service}_{action}", None):
            return handler(data)
        table, one = getattr(self, service), service.removesuffix("s")
        if action == "create":
            if len(data["name"]) < 3:
                raise Refusal("String value is too short")
            id = uuid.uuid4().hex
            defaults = _new_task() if one == "task" else {"tags": [], "system_tags": []}
            table[id] = {**defaults, **data, "id": id}
            return {"id": id, "created": True}
        if action == "get_all":
            return {service: [row for row in table.values() if _matches(row, data)]}
        if data.get(one) not in table:
            raise Refusal(f"Invalid {one} id")
        row = table[data.pop(one)]
        if action == "get_by_id":
            return {one: row}
        if action == "delete":
            return {"deleted": True, "url": table.pop(row["id"]).get("uri")}
        if action in ("edit", "update"):
            row.update(data)
        elif action in (*_STATUSES, "stopped"):
            reason = data.get("status_reason", "")
            row.update(status=_STATUSES.get(action, action), status_reason=reason)
        elif action not in ("ping", "set_requirements"):
            raise NotImplementedError(f"{service}.{action}")
        return {"updated": 1, "fields": {}}

    def _tasks_clone(self, data):
        copied = ("project", "type", "script", "hyperparams", "tags")
        fields = copy.deepcopy({name: self.tasks[data["task"]].get(name) for name in copied})
        return self._call("tasks", "create", {**fields, "name": data.get("new_task_name", "clone")})

    def _tasks_edit_hyper_params(self, data):
        sections = self.tasks[data["task"]]["hyperparams"]
        if data.get("replace_hyperparams") == "all":
            sections.clear()
        for item in data["hyperparams"]:
            sections.setdefault(item["section"], {})[item["name"]] = item
        return {"updated": 1}

    def _tasks_add_or_update_model(self, data):
        _put(self.tasks[data["task"]]["models"][data["type"]], "name", data)
        return {"updated": 1}

    def _tasks_delete_models(self, data):
        for gone in data["models"]:
            models = self.tasks[data["task"]]["models"][gone["type"]]
            models[:] = [model for model in models if model["name"] != gone["name"]]
        return {"updated": 1}

    def _tasks_add_or_update_artifacts(self, data):
        for artifact in data["artifacts"]:
            _put(self.tasks[data["task"]]["execution"]["artifacts"], "key", artifact)
        return {"updated": 1}

    def _add(self, events):
        good = [e for e in events if abs(e.get("value", 0)) <= _FLOAT32_MAX]
        for event in good:
            parts = (event.get(field, "") for field in ("iter", "metric", "variant", "key"))
            id = uuid.uuid4() if event["type"] == "log" else "-".join(map(str, parts))
            self.events.setdefault(event["task"], {})[event["type"], id] = event
        errors = {"Error when indexing events batch": len(events) - len(good)}
        errors = {reason: count for reason, count in errors.items() if count}
        return {"added": len(good), "errors": sum(errors.values()), "errors_info": errors}

    def _of(self, task, kind):
        found = [e for e in self.events.get(task, {}).values() if kind in (None, e["type"])]
        return sorted(found, key=lambda event: event["timestamp"])

    def _events_get_task_events(self, data):
        events = self._of(data["task"], data.get("event_type"))
        start = int(data.get("scroll_id") or 0)
        page = events[start : start + data.get("batch_size", 500)]
        scroll_id = str(start + len(page))
        return {"events": page, "returned": len(page), "total": len(events), "scroll_id": scroll_id}

    def _events_get_task_plots(self, data):
        return {"plots": self._of(data["task"], "plot")}


def _new_task():
    return {
        "status": "created",
        "tags": [],
        "system_tags": [],
        "hyperparams": {},
        "configuration": {},
        "runtime": {},
        "last_iteration": 0,
        "output": {},
        "models": {"input": [], "output": []},
        "execution": {"artifacts": [], "parameters": {}, "model_desc": {}, "model_labels": {}},
    }


def _matches(row, query):
    if pattern := query.get("_all_"):
        section, name = pattern["fields"][0].split(".")
        if not re.search(pattern["pattern"], row.get(section, {}).get(name, "")):
            return False
    lists = [field for field in ("id", "task", "project") if query.get(field)]
    is_named = re.search(query.get("name") or "", row["name"], re.IGNORECASE)
    return is_named and all(row.get(field) in query[field] for field in lists)


def _put(items, field, new):
    items[:] = [*(item for item in items if item[field] != new[field]), new]
