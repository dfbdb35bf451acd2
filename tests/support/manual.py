"""Finds the snippets of the manual's pages, and runs them as a reader would, from top to bottom.

CONTRIBUTING.md says how a snippet names a file, or says that it cannot run here.
"""

import ast
import os
import re
import shlex
import subprocess
import sysconfig
import textwrap
from dataclasses import dataclass
from pathlib import Path

import click
import yaml

from support.processes import TESTS

TOP = TESTS.parent

_FENCE = re.compile(r"^( *)```(\w*).*\n((?s:.*?))^\1```$", re.MULTILINE)
_NEEDS = re.compile(r"^# Needs \w", re.MULTILINE)
_FILE_NAME = re.compile(r"# ([\w/]+\.\w+)\n")
# tests/install and CI cover those that install or build.
_NOT_RUN = re.compile(
    r"(?:pip|make|git clone|cd runcast)\b.*|.* ~/runcast-.*|.*#.*until Ctrl-C.*", re.IGNORECASE
)


@dataclass(frozen=True)
class Snippet:
    page: Path
    line: int
    language: str
    code: str

    @property
    def file(self):
        found = _FILE_NAME.match(self.code)
        return found and Path(found[1])

    @property
    def can_run(self):
        return not _NEEDS.search(self.code)

    def compiled(self):
        """A traceback then points into the page."""
        return compile("\n" * self.line + self.code, str(self.page), "exec")


def snippets_of(page):
    text = page.read_text("utf-8")
    return [
        Snippet(page, text.count("\n", 0, fence.start()) + 1, fence[2], textwrap.dedent(fence[3]))
        for fence in _FENCE.finditer(text)
    ]


PAGES = {
    page.stem: snippets
    for page in (TOP / "README.md", *sorted(TOP.glob("docs/*.md")))
    if (snippets := [snippet for snippet in snippets_of(page) if snippet.language])
}


def follow(snippets, names):
    """Python snippets share `names`. A file that a command names is left for that command."""
    commands = "".join(snippet.code for snippet in snippets if snippet.language == "sh")
    for snippet in snippets:
        check(snippet)
        if snippet.file:
            snippet.file.parent.mkdir(parents=True, exist_ok=True)
            snippet.file.write_text(snippet.code, "utf-8")
        if not snippet.can_run or (snippet.file and snippet.file.name in commands):
            continue
        if snippet.language == "python":
            exec(snippet.compiled(), names)
        elif snippet.language == "sh":
            _bash(snippet, "\n".join(c for c in _commands(snippet) if not _NOT_RUN.fullmatch(c)))


def check(snippet):
    """What holds also of one that cannot run: its syntax, and our names and flags in it."""
    if snippet.language == "python":
        snippet.compiled()
        for node in ast.walk(ast.parse(snippet.code)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("runcast"):
                exec(ast.unparse(node), {})
    elif snippet.language == "sh":
        _bash(snippet, snippet.code, "-n")
        for command in _commands(snippet):
            if command.startswith("runcast "):
                _parse(shlex.split(command, comments=True)[1:])
    elif snippet.language == "yaml":
        yaml.safe_load(snippet.code)
    else:
        assert snippet.language in ("text", "toml", "json"), f"{snippet}: use python or sh"


def _commands(snippet):
    return snippet.code.replace("\\\n", " ").splitlines()


def _parse(arguments):
    from runcast._cli import main  # `Task.init` would record its options.

    name, *rest = arguments
    if not name.startswith("-"):
        command = main.commands[name]
        command.make_parser(click.Context(command, **command.context_settings)).parse_args(rest)


def _bash(snippet, script, *flags):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    # With this variable a child would lean on the W&B service of the tests' own process.
    environ = {name: value for name, value in os.environ.items() if name != "WANDB_SERVICE"}
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", *flags, "-c", script],
        env={**environ, "PATH": path, "PYTHONPATH": str(TESTS)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{snippet.page}:{snippet.line}\n{done.stdout}\n{done.stderr}"
