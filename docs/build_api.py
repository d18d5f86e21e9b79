"""Write api.md from the docstrings. With --check, fail if it is out of date."""

import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import gpuskin

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API reference

`make docs` builds this page from the docstrings. [Python](python.md) is the introduction.
"""
_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ENTRY = re.compile(r"^(\S.*)((?:\n +.*)*)", re.MULTILINE)
LISTS = ("Parameters", "Attributes", "Returns", "Yields", "Raises")


def _signature(name: str, function: Any) -> str:
    """Return a call with its defaults. The docstring gives the types, with shapes and units."""
    signature = inspect.signature(function)
    parameters = [
        one.replace(annotation=one.empty)
        for one in signature.parameters.values()
        if one.name not in ("self", "cls")
    ]
    call = signature.replace(parameters=parameters, return_annotation=signature.empty)
    return f"{name}{call}"


def _entries(text: str) -> Iterator[str]:
    for head, meaning in _ENTRY.findall(text):
        names, colon, kind = head.partition(" : ")
        described = [kind, " ".join(meaning.split())] if colon else [" ".join(meaning.split())]
        yield f"- `{names}`: {'. '.join(filter(None, described))}".removesuffix(": ")


def _markdown(docstring: str) -> Iterator[str]:
    """Yield the paragraphs of a numpydoc docstring."""
    summary, *sections = _HEADING.split(docstring.replace("``", "`"))
    yield summary.strip()
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        if title in LISTS:
            yield f"**{title}**\n\n" + "\n".join(_entries(text))
        elif title == "Examples":
            yield f"```pycon\n{text.strip()}\n```"
        else:
            yield f"**{title}.** {text.strip()}"


def _members(kind: type) -> Iterator[str]:
    for name, member in vars(kind).items():
        if name.startswith("_"):
            continue
        is_property = isinstance(member, property) or hasattr(member, "attrname")
        if is_property or inspect.isroutine(member):
            call = name if is_property else _signature(name, getattr(kind, name))
            summary = (inspect.getdoc(getattr(kind, name)) or "").partition("\n\n")[0]
            yield f"- `{call}`: {' '.join(summary.replace('``', '`').split())}"


def _section(module: ModuleType) -> Iterator[str]:
    yield f"## `{module.__name__}`"
    for name in module.__all__:
        thing = getattr(module, name)
        if not (inspect.isroutine(thing) or inspect.isclass(thing)):
            continue
        yield f"### `{name}`"
        if inspect.isroutine(thing):
            call = textwrap.fill(_signature(name, thing), 96, subsequent_indent="    ")
            yield f"```text\n{call}\n```"
        yield from _markdown(inspect.getdoc(thing) or "")
        if inspect.isclass(thing) and (members := list(_members(thing))):
            yield "**Methods and properties**\n\n" + "\n".join(members)


def reference() -> str:
    """Return the page, for the names that `gpuskin` and its packages export."""
    exported = (getattr(gpuskin, name) for name in gpuskin.__all__)
    modules = [gpuskin, *filter(inspect.ismodule, exported)]
    return "\n".join([HEAD, *(f"{text}\n" for module in modules for text in _section(module))])


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(reference(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != reference():
        sys.exit(f"{PAGE} is out of date; run `make docs`")
