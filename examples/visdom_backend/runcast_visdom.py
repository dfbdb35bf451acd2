"""Shows a runcast run in Visdom: an environment for the run, and a window for each series.

Visdom can append to a window but cannot take points back, and forgets what it has not saved. So
after an outage, a resume or a rewind, the environment is drawn again from the run's history.
"""

from __future__ import annotations

import base64
import html
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import PIL.Image

from runcast import events
from runcast.backend import Backend, Context


class VisdomBackend(Backend):
    """Its options are those of `visdom.Visdom` that say where the server is."""

    name = "visdom"
    requires = ("visdom",)

    def __init__(
        self, *, server: str = "http://localhost", port: int = 8097, base_url: str = "/"
    ) -> None:
        if type(port) is not int or not 0 < port < 65536:
            raise ValueError(f"visdom's port={port!r} must be a whole number from 1 to 65535.")
        if not re.fullmatch(r"(https?://)?([\w.-]+|\[[\da-fA-F:]+\])/?", str(server)):
            raise ValueError(
                "visdom's server must be only a host, such as 'http://localhost'. "
                "Give the rest as port and base_url."
            )
        self._server = (server if "://" in server else f"http://{server}").rstrip("/")
        self._port = port
        self._base_url = "/" + base_url.strip("/")
        self._client: Any = None
        self._sent = self._saved = 0

    def destination(self) -> str:
        return f"{self._server}:{self._port}{self._base_url}".rstrip("/")

    def open(self, context: Context) -> str:
        import visdom

        self._context = context
        self._forms = context.forms(captioned=[events.Image])
        # Visdom's page groups environments by what comes before the first underscore.
        project = re.sub(r"[\W_]+", "-", context.run.project)
        self._env = f"{project}_{context.run.id}"
        self._client = visdom.Visdom(
            self._server,
            port=self._port,
            base_url=self._base_url,
            env=self._env,
            raise_exceptions=True,
            use_incoming_socket=False,
        )
        self._sent = self._saved = context.position
        self._redraw(context.position)
        return f"{self.destination()}/env/{self._env}"

    def write(self, batch: Sequence[events.Event]) -> None:
        if any(isinstance(event, events.Rewind) for event in batch):
            self._redraw(batch[-1].position)
        else:
            self._draw(batch)
        self._sent = batch[-1].position

    def flush(self) -> None:
        if self._saved < self._sent:
            _expect(self._client.save([self._env]), self._env)
            self._saved = self._sent

    def stored(self) -> int:
        """Only what the server has saved outlives it."""
        return self._saved

    def close(self, status: events.Status | None) -> None:
        if self._client is not None:
            try:
                self.flush()
            finally:
                self._client = None

    def native(self) -> Any:
        return self._client

    def _redraw(self, position: int) -> None:
        self._client.close(win=None)
        self._logs: set[str] = set()
        self._draw(self._context.history(position))

    def _draw(self, batch: Iterable[events.Event]) -> None:
        """Each curve takes one request, however many points it gains."""
        curves: dict[str, list[tuple[int, float]]] = defaultdict(list)
        for event in batch:
            match event:
                case events.Scalars():
                    for key, value in event.values.items():
                        curves[key].append((event.step, value))
                case events.Media():
                    for form in self._forms.of(event):
                        self._media(form)
                case events.Hparams():
                    text = json.dumps(self._context.hparams, indent=2, ensure_ascii=False)
                    self._html("hparams", "hparams", _verbatim(text))
                case events.Upload():
                    self._context.notice("it keeps no files, so only their locations are shown.")
                    self._log("files", "files", event.step, event.location)
                case events.Start():
                    self._html("status", "status", "running")
                case events.End():
                    self._html("status", "status", event.status)
        for key, points in curves.items():
            steps, values = np.array(points).T
            window, looks = f"scalar:{key}", {"title": key, "xlabel": "step"}
            _expect(self._client.line(values, steps, window, opts=looks, update="append"), window)

    def _media(self, event: events.Media) -> None:
        if isinstance(event, events.Text):
            self._log(f"text:{event.key}", event.key, event.step, event.text)
        elif isinstance(event, events.Image) and (file := self._context.media_file(event.file)):
            caption = ": ".join(filter(None, (f"step {event.step}", event.caption)))
            if file.suffix == ".gif":  # Visdom's own image window would keep only one frame.
                source = f"data:image/gif;base64,{base64.b64encode(file.read_bytes()).decode()}"
                content = f'<img src="{source}"><p>{html.escape(caption)}</p>'
                self._html(f"video:{event.key}", event.key, content)
                return
            with PIL.Image.open(file) as image:
                pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGBA"))
            window = f"image:{event.key}"
            looks = {"title": event.key, "caption": caption, "store_history": True}
            _expect(self._client.image(pixels.transpose(2, 0, 1), window, opts=looks), window)

    def _log(self, window: str, title: str, step: int, text: str) -> None:
        self._html(window, title, f"step {step}{_verbatim(text)}", append=window in self._logs)
        self._logs.add(window)

    def _html(self, window: str, title: str, content: str, append: bool = False) -> None:
        _expect(self._client.text(content, window, opts={"title": title}, append=append), window)


def _verbatim(text: str) -> str:
    return f"<pre>{html.escape(text)}</pre>"


def _expect(reply: object, name: str) -> None:
    """The client returns an error page as it does a success, which repeats the name."""
    if name not in str(reply) and json.dumps(name) not in str(reply):
        raise ConnectionError(f"the server did not take {name!r}: {str(reply)[:200]}")
