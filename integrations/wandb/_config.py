"""A run's hyperparameters as a W&B config."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Mapping
from typing import Any

from runcast.backend import Context, merge
from runcast.integrations.wandb._limits import CONFIG_BYTES


def config_of(context: Context, swept: Mapping[str, Any]) -> tuple[dict[str, Any], list[list[str]]]:
    """The config less its largest values, as far as needed, and the path of each of those."""
    # The sweep's charts look for its values under its own spelling of their names.
    config = dict(merge(context.hparams, swept))
    left_out: list[list[str]] = []
    while (excess := _size(config) - CONFIG_BYTES) > 0:
        config = config if left_out else copy.deepcopy(config)
        parent, path = config, []
        while True:
            sizes = {key: _size(value) for key, value in parent.items()}
            path.append(max(sizes, key=sizes.__getitem__))
            largest = parent[path[-1]]
            # A mapping of many small values goes as a whole.
            if not isinstance(largest, dict) or 20 * _largest(largest) < excess:
                break
            parent = largest
        if parent is config and 20 * sizes[path[0]] < excess:
            return {}, [[key] for key in config] + left_out
        del parent[path[-1]]
        left_out.append(path)
    return config, left_out


def _largest(values: dict[str, Any]) -> int:
    return max(map(_size, values.values()), default=0)


def _size(value: object) -> int:
    return len(
        json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
    )


def has_path(values: Any, path: list[str]) -> bool:
    return not path or (
        isinstance(values, Mapping) and path[0] in values and has_path(values[path[0]], path[1:])
    )


def lacking(expected: Mapping[str, Any], shown: Mapping[str, Any]) -> list[str]:
    """The keys whose values the server lacks. The SDK strips dashes, and hides keys with a `_`."""
    return [
        key
        for key, value in expected.items()
        if not key.startswith("_") and not _is_shown(value, shown.get(key.strip("-")))
    ]


def _is_shown(value: Any, shown: Any) -> bool:
    """Values that JSON has no one spelling for, such as NaN, are not compared."""
    if isinstance(value, Mapping):
        inner = shown if isinstance(shown, Mapping) else {}
        return all(_is_shown(item, inner.get(str(key))) for key, item in value.items())
    if isinstance(value, (list, tuple)):
        items = shown if isinstance(shown, list) else []
        return len(items) == len(value) and all(map(_is_shown, value, items))
    if isinstance(value, (int, float)) and abs(value) < 1e300:
        return isinstance(shown, (int, float)) and math.isclose(value, shown)
    return not isinstance(value, str) or value == shown
