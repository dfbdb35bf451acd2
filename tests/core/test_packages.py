"""What an agent must install, worked out by another process or else by this one."""

import sys
from pathlib import Path

import pytest

from runcast._origin import packages, survey


@pytest.mark.parametrize("way", ["process", "no python", "broken python"])
def test_a_package_that_another_brings_is_left_out(way, monkeypatch):
    for name, more in {"Top_Most": "Requires-Dist: below>=1\n", "below": "", "unused": ""}.items():
        (info := Path("site", f"{name}-1.0.dist-info")).mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n{more}")
        (info / "top_level.txt").write_text(name.lower())
    monkeypatch.setattr(sys, "path", [str(Path("site").absolute()), *sys.path])
    monkeypatch.setattr(packages, "_survey", packages._survey.__wrapped__)
    if way == "process":
        monkeypatch.setattr(survey, "of_packages", None)
    elif way == "broken python":
        monkeypatch.setattr(sys, "executable", "./python-that-is-gone")
    loaded = ["top_most.part", "below"]
    found = packages.needed(sys.path, [], loaded, [], can_start_python=way != "no python")
    assert found == ["top-most==1.0"]
