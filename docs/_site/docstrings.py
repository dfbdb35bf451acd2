"""A Griffe extension that shows the `Example::` of a docstring as highlighted code."""

import textwrap

import griffe


class FencedExamples(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **context: object) -> None:
        if obj.docstring and "Example::" in obj.docstring.value:
            text, _, example = obj.docstring.value.partition("Example::")
            obj.docstring.value = f"{text}```python\n{textwrap.dedent(example).strip()}\n```"
