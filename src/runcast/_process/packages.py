"""The installed packages, as the lines of a requirements file."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from runcast._values.redaction import redact_url

# Paddle 3 has one index for each CUDA version, and their builds share version numbers.
_PADDLE_INDEX = "https://www.paddlepaddle.org.cn/packages/stable/cu{}/"


def requirements(search_path: Iterable[str]) -> list[str]:
    """From folder names, since parsing each package's metadata would hold the GIL for long."""
    found: dict[str, list[str]] = {}
    for info in (info for entry in search_path for info in Path(entry).glob("*.dist-info")):
        name, _, version = info.stem.partition("-")
        name = name.replace("_", "-").lower()
        index = _paddle_index(info.parent) if name == "paddlepaddle-gpu" else []
        found.setdefault(name, [*index, _direct(name, info) or f"{name}=={version}"])
    if "paddlepaddle-gpu" in found:
        found.pop("paddlepaddle", None)  # It would overwrite the GPU build's files.
    return [line for name in sorted(found) for line in found[name]]


def _direct(name: str, info: Path) -> str | None:
    """A package from a URL or a folder. Under its name, an index has nothing or something else."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        origin = json.loads((info / "direct_url.json").read_bytes())
        url = redact_url(origin["url"])
        if vcs := origin.get("vcs_info"):
            return f"{name} @ {vcs['vcs']}+{url}@{vcs['commit_id']}"
        # Conda leaves the path of its own build folder here.
        if (info / "INSTALLER").read_text().strip() != "conda":
            return f"{name} @ {url}"
    return None


def _paddle_index(site: Path) -> list[str]:
    with contextlib.suppress(OSError):
        source = (site / "paddle" / "version" / "__init__.py").read_text("utf-8")
        if found := re.search(r"^cuda_version\s*=\s*['\"](\d+\.\d+)", source, re.MULTILINE):
            return [f"--extra-index-url {_PADDLE_INDEX.format(found[1].replace('.', ''))}"]
    return []
