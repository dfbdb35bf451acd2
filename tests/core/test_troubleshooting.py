"""The troubleshooting page quotes the messages as they are today."""

import ast
import functools
import re

import pytest

from support.processes import TESTS

TOP = TESTS.parent
QUOTED = re.findall(r"^### (.+)", (TOP / "docs/troubleshooting.md").read_text("utf-8"), re.M)


@functools.cache
def strings_of_the_source():
    """With … for each field of an f-string. Docstrings are left out."""
    strings = []
    for folder in ("src", "callbacks", "integrations"):
        for path in (TOP / folder).rglob("*.py"):
            nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            for node in nodes:
                if isinstance(node, ast.JoinedStr):
                    parts = (p.value if isinstance(p, ast.Constant) else "…" for p in node.values)
                    strings.append("".join(parts))
                elif isinstance(node, ast.Constant) and node not in docstrings:
                    strings.append(str(node.value))
    return strings


@pytest.mark.parametrize("message", QUOTED)
def test_a_quoted_message_occurs_in_the_source(message):
    is_found = any(message in string for string in strings_of_the_source())
    assert is_found, "Update its heading in docs/troubleshooting.md."
