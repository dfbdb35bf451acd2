"""The installed packages, as the lines of a requirements file."""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
import re
import subprocess
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

from runcast._origin import survey
from runcast._values.redaction import redact_url

# Paddle 3 has one index for each CUDA version, and their builds share version numbers.
_PADDLE_INDEX = "https://www.paddlepaddle.org.cn/packages/stable/cu{}/"
_OTHERS_FOLDERS = (f"{Path(os.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")
_FRAMEWORKS = ("runcast", "torch", "paddle", "numpy")
"""They are listed even if another package brings them, since their versions matter most."""
_SURVEY_SECONDS = 60
_INSTALLERS = ("pip", "setuptools", "wheel")
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)


def requirements(search_path: Iterable[str], only: Container[str] | None = None) -> list[str]:
    """From folder names, since parsing each package's metadata would hold the GIL for long."""
    found: dict[str, list[str]] = {}
    for site in search_path:
        for info in glob.glob("*.dist-info", root_dir=site):
            name, _, version = info.removesuffix(".dist-info").partition("-")
            if (name := survey.normalized(name)) not in found:
                index = _paddle_index(Path(site)) if name == "paddlepaddle-gpu" else []
                is_direct = os.path.exists(os.path.join(site, info, "direct_url.json"))
                direct = _direct(name, Path(site, info)) if is_direct else None
                found[name] = [*index, direct or f"{name}=={version}"]
    if "paddlepaddle-gpu" in found:
        found.pop("paddlepaddle", None)  # It would overwrite the GPU build's files.
    return [line for name in sorted(found) if only is None or name in only for line in found[name]]


def needed(
    search_path: Iterable[str],
    files: Iterable[str],
    loaded: Iterable[str],
    sdks: Iterable[str],
    *,
    can_start_python: bool,
) -> list[str]:
    """What the user's files import, and each loaded package that none of the others brings."""
    providers, dependencies = _survey(can_start_python)

    def packages_of(modules: Iterable[str]) -> set[str]:
        return {name for module in modules for name in providers.get(module, ())}

    tops = {module.partition(".")[0] for module in loaded}
    wanted = {*_imported_in(files), *tops.intersection(_FRAMEWORKS)}
    wanted |= {module.partition(".")[0] for module in sdks}
    in_use = packages_of(tops | wanted)
    brought = {name for package in in_use for name in dependencies.get(package, ())}
    names = (packages_of(wanted) | (in_use - brought)).difference(_INSTALLERS)
    return requirements(search_path, only=names)


def is_users_file(path: object) -> bool:
    """Whether it is Python code that is neither installed nor a part of Python or runcast."""
    return (
        isinstance(path, str)
        and path.endswith(".py")
        and not path.startswith(_OTHERS_FOLDERS)
        and "site-packages" not in path
        and "dist-packages" not in path
    )


def users_modules() -> Iterator[ModuleType]:
    for name, module in sys.modules.copy().items():
        # Through its dict, which wakes no lazy module.
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if is_users_file(file) and name.partition(".")[0] != "runcast":
            yield module


def _imported_in(files: Iterable[str]) -> Iterator[str]:
    """From their text, since an import in a function may not have run yet."""
    for file in files:
        with contextlib.suppress(OSError):
            for one, several in _IMPORT.findall(Path(file).read_bytes()):
                names = re.findall(rb"(?:^|,)\s*(\w+)", one or several)
                yield from (name.decode() for name in names)


@functools.cache
def _survey(can_start_python: bool) -> Sequence[dict[str, list[str]]]:
    """By another process, since parsing all metadata would hold the GIL for many training steps."""
    if can_start_python:
        command = [sys.executable, "-I", "-S", survey.__file__, *sys.path]
        with contextlib.suppress(Exception):  # An audit hook or a sandbox may refuse with any.
            printed = subprocess.check_output(
                command,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_SURVEY_SECONDS,
            )
            return list(json.loads(printed))
    return survey.of_packages()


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
