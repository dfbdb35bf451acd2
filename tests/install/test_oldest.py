"""The `oldest` environment holds exactly what the metadata names as its lower bounds."""

import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.version import Version


def test_python_is_the_oldest_that_is_declared():
    assert metadata.metadata("runcast")["Requires-Python"] == ">={}.{}".format(*sys.version_info)


def test_each_dependency_is_at_its_lower_bound():
    bounds = {}
    for requirement in map(Requirement, metadata.requires("runcast")):
        if requirement.name != "runcast":
            lower = [spec.version for spec in requirement.specifier if spec.operator == ">="]
            assert lower, f"{requirement} has no lower bound"
            bounds[requirement.name] = Version(*lower)
    assert {name: Version(metadata.version(name)) for name in bounds} == bounds
