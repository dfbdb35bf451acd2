"""Figures: matplotlib's become images, and plotly's stay interactive."""

from __future__ import annotations

import base64
import io
import json
from typing import Any

import numpy as np
import PIL.Image

from runcast._media import images
from runcast._media.pending import EncodeContext, PendingMedia
from runcast.events import Plot


def is_figure(value: object) -> bool:
    return any(hasattr(value, name) for name in ("savefig", "get_figure", "to_plotly_json"))


def capture(value: Any, caption: str | None) -> PendingMedia:
    if hasattr(value, "to_plotly_json"):
        text = value.to_json()

        def encode(context: EncodeContext) -> dict[str, Any]:
            content = json.dumps(json.loads(text, object_hook=_spell_out_array)).encode()
            return {"file": context.store(content, ".json"), "caption": caption}

        return PendingMedia(Plot, len(text), encode)
    figure = value if hasattr(value, "savefig") else getattr(value, "figure", None)
    if figure is None:
        raise TypeError("it is not a figure; give a matplotlib figure or axes, or a plotly figure")
    # matplotlib is not thread-safe, so it draws here. Only the compression is left for later.
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 0})
    return images.capture(PIL.Image.open(buffer), caption)


def _spell_out_array(node: dict[str, Any]) -> Any:
    """plotly packs arrays in base64, which the older plotly.js of a tracker's page cannot read."""
    if not {"bdata", "dtype"} <= node.keys():
        return node
    array = np.frombuffer(base64.b64decode(node["bdata"]), node["dtype"])
    array = array.reshape([int(size) for size in str(node.get("shape", -1)).split(",")])
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()
