"""What the installed packages provide and require. It also runs as a script, with no runcast."""

import json
import os
import re
import sys
from importlib import metadata


def of_packages() -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Each module's packages, and each package's dependencies, less those of its extras."""
    dependencies: dict[str, list[str]] = {}
    for package in metadata.distributions():
        lines = (line for line in package.requires or () if "extra" not in line)
        names = [normalized(re.split(r"[^\w.-]", line)[0]) for line in lines]
        dependencies.setdefault(normalized(package.name or ""), names)
    found = metadata.packages_distributions().items()
    providers = {module: [normalized(name) for name in names if name] for module, names in found}
    return providers, dependencies


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


if __name__ == "__main__":
    if hasattr(os, "nice"):  # Below training, but not so far that media waits long behind it.
        os.nice(5)
    sys.path += sys.argv[1:]  # Last, so that no file of the user's passes for a standard module.
    json.dump(of_packages(), sys.stdout)
