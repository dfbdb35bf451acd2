"""A stand-in for ClearML's API server and file server, as far as runcast and the readers go.

It refuses what clearml-server 2.3.0 refuses. The paths in the comments are those of its repository,
under apiserver/ unless they begin with fileserver/.
"""

import base64
import copy
import email
import functools
import hashlib
import json
import re
import time
import uuid
import zlib
from datetime import datetime, timezone
from urllib.parse import unquote

import jwt

from support.loopback import Loopback

KEY, SECRET = "test-key", "test-secret"

_SIGNING_KEY = "x" * 32
_FLOAT32_MAX = 3.4028234663852886e38
_LARGEST_DOCUMENT = 16 << 20  # MongoDB's limit. A task is one document.
_ACTIONS = {"started": "in_progress", "publish": "published", "reset": "created"}
# bll/task/utils.py, state_machine. `force` allows any move.
_MOVES = {
    "created": "queued in_progress",
    "queued": "created in_progress stopped",
    "in_progress": "stopped failed created completed",
    "stopped": "closed created failed queued in_progress published completed",
    "failed": "created stopped published queued",
    "completed": "published in_progress created",
    "published": "",
}


class Refusal(Exception):
    """The numbers are those of apierrors/errors.conf."""

    def __init__(self, message, subcode=0, status=400):
        super().__init__(message)
        self.subcode, self.status = subcode, status


class ClearMLServer(Loopback):
    def __init__(self):
        self.projects, self.tasks, self.models = {}, {}, {}
        self.queues, self.events = {}, {}
        self.files = {}
        self.largest_upload = None
        """In bytes. fileserver/config/default/fileserver.conf has it as max_upload_size_mb."""
        self.refuses_what_breaks_pages = True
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
        status, subcode, message, data = 200, 0, "OK", {}
        try:
            if action == "login":
                data = self._login(request)
            elif not _has_token(request):  # service_repo/auth/auth.py
                raise Refusal("Unauthorized (missing credentials)", 20, 401)
            elif action in ("add", "add_batch"):
                data = self._add(list(map(_parse, request.body.splitlines())))
            else:
                data = self._call(service, action, _parse(request.body or "{}"))
        except Refusal as refusal:
            status, subcode, message = refusal.status, refusal.subcode, str(refusal)
        except (LookupError, NotImplementedError) as error:  # After a 500 the SDK would retry.
            status, message = 400, repr(error)
        endpoint = {"name": f"{service}.{action}", "requested_version": "2.23"}
        meta = {"id": "0", "trx": "0", "endpoint": {**endpoint, "actual_version": "1.0"}}
        result = {"result_code": status, "result_subcode": subcode, "result_msg": message}
        # A copy, since the answer is written after the lock is released.
        return status, {"meta": {**meta, **result, "error_stack": ""}, "data": copy.deepcopy(data)}

    def _login(self, request):
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        is_known = scheme == "Basic" and base64.b64decode(given).decode() == f"{KEY}:{SECRET}"
        if not (is_known or _has_token(request)):  # service_repo/auth/auth.py
            raise Refusal("Unauthorized (invalid credentials)", 22, 401)
        claims = {
            "exp": int(time.time()) + 30 * 86400,
            "api_version": "2.34",
            "server_version": "2.3.0",
            "feature_set": "basic",
            "identity": {"user": "tests", "user_name": "tests", "company": "c"},
        }
        return {"token": jwt.encode(claims, _SIGNING_KEY)}

    def _file(self, request):
        path = request.path.removeprefix("/files").lstrip("/")
        # fileserver/fileserver.py: all but the ping need a token, and an upload may have a limit.
        if (path or request.method == "POST") and not _has_token(request):
            return 401, b"Unauthorized"
        if self.largest_upload and len(request.body) > self.largest_upload:
            return 413, b"Request Entity Too Large"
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
            if len(data["name"]) < 3:  # database/model/: min_length of each `name`.
                raise Refusal("Data validation error: name=String value is too short", 800)
            if "" in data.get("metadata", ()):  # As server 2.3.0 answers.
                raise Refusal("Validation error (Field 'key' is required)", 12)
            if any(name[:1] in ("", "$") for name in data.get("labels", ())):  # A dot is allowed.
                raise Refusal("Data validation error: labels=Invalid dictionary key name", 800)
            if data.get("task"):  # services/models.py, validate_task: in any status.
                self._task(data)
            id = uuid.uuid4().hex
            defaults = _new_task() if one == "task" else {"tags": [], "system_tags": []}
            table[id] = {**defaults, **data, "id": id}
            return {"id": id, "created": True}
        if action == "get_all":
            return {service: [row for row in table.values() if _matches(row, data)]}
        if action == "ping":  # services/tasks.py: it does not look the task up.
            return {}
        if data.get(one) not in table:
            raise Refusal(f"Invalid {one} id", 101 if one == "task" else 201)
        row, force = table[data.pop(one)], data.pop("force", False)
        if action == "get_by_id":
            return {one: row}
        if action == "delete":
            return self._delete(table, row, force)
        if action in ("edit", "update"):
            # services/tasks.py, edit: `force` changes even a published task, and even its status.
            if (one, action) == ("task", "edit") and not force and row["status"] != "created":
                raise Refusal("Invalid task status", 110)
            _check_size(data)
            if "output_dest" in data:
                row["output"]["destination"] = data.pop("output_dest")
            row.update(data)
        elif action in (*_ACTIONS, "completed", "failed", "stopped"):
            self._move(row, _ACTIONS.get(action, action), data, force)
            if action == "reset":
                self._reset(row)
        elif action != "set_requirements":
            raise NotImplementedError(f"{service}.{action}")
        return {"updated": 1, "fields": {}}

    def _move(self, task, status, data, force):
        if not force and status not in (task["status"], *_MOVES[task["status"]].split()):
            raise Refusal("Invalid task status (Invalid status change)", 110)
        now = datetime.now(timezone.utc).isoformat()
        if status == "in_progress" and task["status"] != status:  # services/tasks.py, started
            task["started"] = now
        task.update(status=status, status_changed=now)
        task.update({name: data.get(name, "") for name in ("status_reason", "status_message")})

    def _reset(self, task):
        """bll/task/task_operations.py, reset_task. Hyperparameters, script and tags stay."""
        self._clean_up(task)
        inputs = [entry for entry in task["execution"]["artifacts"] if entry["mode"] == "input"]
        task["execution"]["artifacts"], task["models"]["output"] = inputs, []
        task.update(runtime={}, last_metrics={}, status_reason="reset")

    def _clean_up(self, task):
        """bll/task/task_cleanup.py. A job of the server's deletes the files some time later."""
        self.events.pop(task["id"], None)
        for model in [model for model in self.models.values() if model.get("task") == task["id"]]:
            model.pop("task") if model.get("ready") else self.models.pop(model["id"])

    def _delete(self, table, row, force):
        if table is self.tasks:
            if not force and row["status"] != "created":  # bll/task/task_operations.py
                raise Refusal("Task cannot be deleted (due to status, use force=True)", 123)
            self._clean_up(row)
        elif table is self.models and not force and self._is_input(row):
            raise Refusal("model is used by tasks (as execution model)", 205)
        elif table is self.models and (task := self.tasks.get(row.get("task"))):
            outputs = task["models"]["output"]  # bll/model/__init__.py, delete_model
            outputs[:] = [entry for entry in outputs if entry["model"] != row["id"]]
        return {"deleted": True, "url": table.pop(row["id"]).get("uri")}

    def _is_input(self, model):
        inputs = (entry for task in self.tasks.values() for entry in task["models"]["input"])
        return any(entry["model"] == model["id"] for entry in inputs)

    def _task(self, data):
        if data["task"] not in self.tasks:
            raise Refusal("Invalid task id", 101)
        return self.tasks[data["task"]]

    def _open_task(self, data, force):
        """bll/task/utils.py, get_task_for_update: no `force` reaches a task that has ended."""
        task = self._task(data)
        if task["status"] not in ("created", *(("queued", "in_progress") if force else ())):
            raise Refusal(f"Invalid task status: expected=created, status={task['status']}", 110)
        _check_size(data)
        return task

    def _tasks_stop(self, data):
        """bll/task/task_operations.py, stop_task. A task that an agent runs is only marked."""
        task = self._task(data)
        status, message = "stopped", "Stopped by tests"
        if task.get("last_worker") and task["status"] != "queued":
            status, message = task["status"], "stopping"
        self._move(task, status, {**data, "status_message": message}, data.get("force"))
        return {"updated": 1, "fields": {}}

    def _tasks_clone(self, data):
        """bll/task/task_bll.py, clone_task. The parent of a clone's clone is the first task."""
        task = self._task(data)
        copied = ("project", "type", "script", "hyperparams", "configuration", "tags", "output")
        fields = copy.deepcopy({name: task.get(name) for name in copied})
        fields.update(name=data.get("new_task_name") or task["name"])
        parent = data.get("new_task_parent") or task.get("parent") or task["id"]
        return self._call("tasks", "create", {**fields, "parent": parent})

    def _tasks_enqueue(self, data):
        if data.get("queue") not in self.queues:
            raise Refusal("Invalid queue id", 701)
        self._move(self._task(data), "queued", data, force=False)
        self._task(data)["execution"]["queue"] = data["queue"]
        return {"updated": 1, "queued": 1, "fields": {}}

    def _tasks_edit_configuration(self, data):
        objects = self._open_task(data, data.get("force"))["configuration"]
        objects.update({item["name"]: item for item in data["configuration"]})
        return {"updated": 1}

    def _tasks_delete_configuration(self, data):
        objects = self._open_task(data, data.get("force"))["configuration"]
        return {"deleted": sum(bool(objects.pop(name, None)) for name in data["configuration"])}

    def _tasks_delete_hyper_params(self, data):
        sections = self._open_task(data, data.get("force"))["hyperparams"]
        for item in data["hyperparams"]:
            sections.get(item["section"], {}).pop(item["name"], None)
        return {"deleted": 1}

    def _tasks_edit_hyper_params(self, data):
        sections = self._open_task(data, data.get("force"))["hyperparams"]
        if data.get("replace_hyperparams") == "all":
            sections.clear()
        for item in data["hyperparams"]:
            sections.setdefault(item["section"], {})[item["name"]] = item
        return {"updated": 1}

    def _tasks_add_or_update_model(self, data):
        _put(self._open_task(data, force=True)["models"][data["type"]], "name", data)
        return {"updated": 1}

    def _tasks_delete_models(self, data):
        task = self._open_task(data, force=True)
        for gone in data["models"]:
            models = task["models"][gone["type"]]
            models[:] = [model for model in models if model["name"] != gone["name"]]
        return {"updated": 1}

    def _tasks_add_or_update_artifacts(self, data):
        task = self._open_task(data, data.get("force"))
        for artifact in data["artifacts"]:
            _put(task["execution"]["artifacts"], "key", {"mode": "output", **artifact})
        return {"updated": 1}

    def _add(self, events):
        """bll/event/event_bll.py, add_events."""
        statuses = [self.tasks.get(event["task"], {}).get("status") for event in events]
        valid = [e for e, s in zip(events, statuses, strict=True) if s not in (None, "published")]
        good = [event for event in valid if abs(event.get("value", 0)) <= _FLOAT32_MAX]
        for event in good:
            if event["type"] == "plot":
                self._check_plot(event)
            self._note_last_value(event)
            parts = (event.get(field, "") for field in ("iter", "metric", "variant", "key"))
            id = uuid.uuid4() if event["type"] == "log" else "-".join(map(str, parts))
            self.events.setdefault(event["task"], {})[event["type"], id] = event
        if len(good) < len(valid):  # database/errors.py passes Elasticsearch's reason on.
            reason = "document(s) failed to index., extra_info=failed to parse field [value]"
            raise Refusal(f"General data error: err={reason}", 100, 500)
        if not good:
            raise Refusal("Events not added: Invalid task id", 131)
        errors = {"Invalid task id": len(events) - len(good)} if len(good) < len(events) else {}
        return {"added": len(good), "errors": sum(errors.values()), "errors_info": errors}

    def _check_plot(self, event):
        """The server takes it, but clearml-web 2.5.0 then blanks the task's Plots tab."""
        title = json.loads(event["plot_str"]).get("layout", {}).get("title")
        if self.refuses_what_breaks_pages and not isinstance(title, str):
            raise Refusal("The page cannot draw a plot whose title is not a string", 12)

    def _note_last_value(self, event):
        """bll/task/utils.py, get_last_metric_updates: max_last_metrics."""
        if event["type"] == "training_stats_scalar":
            titles = self.tasks[event["task"]].setdefault("last_metrics", {})
            title, series = (_md5(event[field]) for field in ("metric", "variant"))
            if series in titles.get(title, ()) or sum(map(len, titles.values())) < 2000:
                last = {field: event[field] for field in ("metric", "variant", "value")}
                titles.setdefault(title, {})[series] = last

    def _of(self, data, kind, order):
        found = self.events.get(self._task(data)["id"], {}).values()
        return sorted((e for e in found if kind in (None, e["type"])), key=lambda e: e[order])

    def _events_get_task_events(self, data):
        # services/events.py: it goes by `iter`, and so fails on console lines, which have none.
        sign = -1 if data.get("order") == "desc" else 1
        events = self._of(data, data.get("event_type"), "iter")[::sign]
        scroll_id = data.get("scroll_id")
        rest = [] if scroll_id == "end" else events
        page = _page(rest, "iter", sign, rest and int(scroll_id or 0), data.get("batch_size", 500))
        found = {"events": list(map(_as_stored, page)), "returned": len(page), "total": len(events)}
        return {**found, "scroll_id": str(page[-1]["iter"]) if page else "end"}

    def _events_get_task_log(self, data):
        sign = -1 if data.get("navigate_earlier", True) else 1
        events, start = self._of(data, "log", "timestamp")[::sign], data.get("from_timestamp")
        page = _page(events, "timestamp", sign, start, data.get("batch_size") or 5000)
        if data.get("order"):
            page.sort(key=lambda event: event["timestamp"], reverse=data["order"] == "desc")
        return {"events": page, "returned": len(page), "total": len(events)}

    def _events_debug_images(self, data):
        """bll/event/metric_debug_images_iterator.py: a URL that comes again was overwritten."""
        [query] = data["metrics"]
        series, steps = {}, {}
        for event in self._of(query, "training_debug_image", "iter"):
            series.setdefault((event["metric"], event["variant"]), []).append(event)
        for events in series.values():
            urls = [event["url"] for event in events]
            repeated = [event["iter"] for event in events if urls.count(event["url"]) > 1]
            for event in (e for e in events if not repeated or e["iter"] >= repeated[-1]):
                steps.setdefault(event["iter"], []).append(event)
        iterations = [{"iter": step, "events": steps[step]} for step in sorted(steps)[::-1]]
        return {"metrics": [{"task": query["task"], "iterations": iterations[: data["iters"]]}]}

    def _events_get_task_plots(self, data):
        return {"plots": self._of(data, "plot", "timestamp")}


def _page(events, field, sign, start, size):
    """bll/event/events_iterator.py: a page splits no value, and a `start` of 0 counts as none."""
    rest = [event for event in events if not start or sign * event[field] > sign * start]
    values = {event[field] for event in rest[:size]}
    return [event for event in rest if event[field] in values]


@functools.cache
def _md5(name):
    return hashlib.md5(name.encode()).hexdigest()


def _has_token(request):
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    try:
        return scheme == "Bearer" and bool(jwt.decode(token, _SIGNING_KEY, ["HS256"]))
    except jwt.PyJWTError:
        return False


def _parse(text):
    """utilities/json.py uses rapidjson, which takes no lone surrogate."""
    try:
        json.dumps(data := json.loads(text), ensure_ascii=False).encode()
    except (json.JSONDecodeError, UnicodeEncodeError) as error:
        raise Refusal("The browser (or proxy) sent a request that is not understood") from error
    return data


def _check_size(data):
    if len(json.dumps(data)) > _LARGEST_DOCUMENT:
        raise Refusal("'update' command document too large", 0, 500)


def _as_stored(event):
    """bll/event/event_bll.py, validate_and_compress_plots."""
    if (size := len(event.get("plot_str", ""))) < 100_000:
        return {**event, "plot_len": size} if size else event
    event = {**event, "plot_len": size}
    packed = zlib.compress(event.pop("plot_str").encode(), 1)
    return {**event, "plot_data": base64.encodebytes(packed).decode()}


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
        "script": {"binary": "python"},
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
