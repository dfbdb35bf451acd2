"""MkDocs hooks for the pages that are no file in docs/: two from the top, and the API reference."""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_TOP = Path(__file__).parents[2]
_FROM_THE_TOP = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}


def _public_modules(module: griffe.Module) -> Iterator[str]:
    """From the source, so that no framework need be installed."""
    if module.exports:
        yield module.path
    for name, member in sorted(module.members.items()):
        if not (name.startswith("_") or member.is_alias) and member.is_module:
            yield from _public_modules(member)


_REFERENCE = {name: f"reference/{name}.md" for name in _public_modules(griffe.load("runcast"))}


def on_config(config: MkDocsConfig) -> None:
    config.nav.append({"API reference": [{name: page} for name, page in _REFERENCE.items()]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = {page: (_TOP / name).read_text("utf-8") for name, page in _FROM_THE_TOP.items()}
    pages.update({page: f"::: {name}" for name, page in _REFERENCE.items()})
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown: str, **context: object) -> str:
    """The links are written for the repository, where those two files lie above docs/."""
    for name, page in _FROM_THE_TOP.items():
        markdown = re.sub(rf"\]\((?:\.\./)?{name}", f"]({page}", markdown)
    return markdown.replace("](docs/", "](")
