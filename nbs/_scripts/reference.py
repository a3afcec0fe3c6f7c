"""Writes the site's API reference from the docstrings, as nbs/reference/*.qmd.

`make docs` runs it, and git ignores what it writes.
"""

import dataclasses
import inspect
import re
import shutil
import typing
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import public_api as api

import rlnb

# The page for each package's names.
PAGES = {
    "runs": "Runs",
    "studies": "Sweeps and comparisons",
    "learners": "Learners",
    "curricula": "Curricula",
    "envs": "Environments and levels",
    "datasets": "Data sets",
    "analysis": "Evaluation and analysis",
    "views": "Plots and views",
    "tracking": "Trackers",
    "core": "Contracts and RL maths",
    "networks": "Networks",
    "experience": "Experience",
    "compiling": "Compiling",
    "utils": "Utilities and errors",
}
COLUMNS = {"Args": "argument", "Attributes": "attribute", "Raises": "error"}


def escaped(text: str) -> str:
    """Markdown that shows `text` as it is, but for `code` and addresses."""
    kept = r"(`[^`]+`)|(https://\S*[\w/])|([!\"#$&'*<>@\[\\\]^_{|}~]|-(?=-))"
    return re.sub(kept, lambda x: x[1] or (f"<{x[2]}>" if x[2] else f"\\{x[3]}"), text)


def code(text: str) -> str:
    return f"```python\n{text}\n```"


def table(rows: list[tuple[str, ...]]) -> str:
    rows = [rows[0], ("---",) * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def prose(text: str) -> Iterator[str]:
    """Paragraphs, of which indented ones and doctests are code."""
    for part in text.split("\n\n"):
        yield code(inspect.cleandoc("\n" + part)) if part[:1] in " >" else escaped(part)


def shown(value: Any) -> str:
    """A default, as a user would write it."""
    return getattr(value, "__name__", None) or repr(value)


def allowed(field: dataclasses.Field[Any], meaning: str) -> str:
    """A sentence on the values that an option takes, if its range or choices are declared."""
    kinds = (field.type, *typing.get_args(field.type))
    choices = [x for k in kinds if typing.get_origin(k) is typing.Literal for x in k.__args__]
    choices = [] if all(f'"{x}"' in meaning for x in choices) else choices
    words = {"low": "at least", "above": "above", "high": "at most"}
    bounds = {word: field.metadata.get(name) for name, word in words.items()}
    said = " and ".join(f"{k} {x:,}" for k, x in bounds.items() if x not in (None, 2**31 - 1))
    said = said.capitalize() or (choices and "Choices: " + ", ".join(f"`{x!r}`" for x in choices))
    return f" [{said}.]{{.allowed}}" if said else ""


def options(cls: type) -> list[dataclasses.Field[Any]]:
    is_options = isinstance(cls, type) and issubclass(cls, rlnb.Options)
    return list(dataclasses.fields(cls)) if is_options and cls is not rlnb.Options else []


def signature(spelling: str, thing: Any) -> str:
    """The call without annotations. Keyword options have a table, so they are left to that."""
    if fields := options(thing):
        given = [x.name for x in fields if not x.kw_only]
        given += ["**options"] * (len(given) < len(fields))
    elif isinstance(thing, type) and not inspect.isfunction(thing.__init__):
        return f"class {thing.__name__}"
    else:
        given = []
        for x in inspect.signature(thing).parameters.values():
            if x.kind is x.KEYWORD_ONLY and not any(y[0] == "*" for y in given):
                given.append("*")
            name = str(x.replace(annotation=x.empty, default=x.empty))
            given.append(name if x.default is x.empty else f"{name}={shown(x.default)}")
        given = [x for x in given if not re.match(r"(self|parent=.*|_\w+=.*)$", x)]
    if spelling.endswith(")"):  # As rlnb.make("Maze").
        spelling, _, first = spelling[:-1].partition("(")
        given = [first, "**options"]
    line = f"{spelling}({', '.join(given)})"
    if len(line) <= 100:
        return line
    return "".join([f"{spelling}(\n", *(f"    {x},\n" for x in given), ")"])


def described(text: str, skip: set[str]) -> Iterator[str]:
    """A docstring as Markdown, without the table rows of the names in `skip`."""
    for heading, body in api.sections(text):
        if heading in api.TABLES:
            kept = [(names, x) for names, x in api.entries(body) if not skip.issuperset(names)]
            rows = [(", ".join(f"`{x}`" for x in names), escaped(said)) for names, said in kept]
            yield from [table([(COLUMNS[heading], "meaning"), *rows])] if rows else []
        elif heading.startswith("Example"):
            yield code(body)
        else:
            yield from prose(body) if not heading else [f"**{heading}:** {escaped(body)}"]


def package(thing: Any) -> str:
    return thing.__module__.split(".")[1]


def link(thing: Any) -> str:
    return f"{package(thing)}.qmd#{thing.__name__}"


def entry(name: api.Name, listed: set[Any]) -> Iterator[str]:
    """The blocks of Markdown for one public name, with its options and members."""
    thing, short = name.thing, name.thing.__name__
    yield f"## {escaped(short)} {{#{short}}}"
    if name.imported_from:
        yield code(f"from {name.imported_from} import {short}\n\n{signature(short, thing)}")
    elif name.spelling != short:
        yield code(signature(name.spelling, thing))
    fields, meanings = options(thing), api.meanings(thing)
    yield from described(api.docstring(thing), {x.name for x in fields})
    if fields:
        rows = [("option", "default", "meaning")]
        for x in fields:
            default = "required" if x.default is dataclasses.MISSING else f"`{shown(x.default)}`"
            meaning = meanings.get(x.name, "")
            rows.append((f"`{x.name}`", default, escaped(meaning) + allowed(x, meaning)))
        yield table(rows)
    bases = [x for x in getattr(thing, "__mro__", ())[1:] if x in listed]
    inherits = ", ".join(f"[{x.__name__}]({link(x)})" for x in bases)
    inherits = inherits and f" It has the members of {inherits}."
    yield f"Defined in [{escaped(name.notebook)}](../{name.notebook}).{inherits}"
    for member in api.members(thing) if isinstance(thing, type) else ():
        text = api.member_docstring(thing, member)
        if text not in ["", *(api.member_docstring(x, member) for x in bases)]:
            found = getattr(thing, member)
            yield f"### {escaped(f'{short}.{member}')} {{#{short}.{member} .unlisted}}"
            yield from [code(signature(member, found))] if callable(found) else []
            yield from described(text, set())


def constants() -> list[tuple[str, ...]]:
    """A row for each building block that is a `Literal` type or a table, with its choices."""
    rows = []
    for module, name in api.building_blocks():
        if not api.is_ours(thing := getattr(import_module(module), name)):
            choices = ", ".join(f"`{x!r}`" for x in typing.get_args(thing) or thing)
            rows.append((f"[`{name}`](../{api.notebook_of(module)})", f"`{module}`", choices))
    return rows


def order(name: api.Name) -> tuple[bool, int, str]:
    """The names in `rlnb` come first, then those in its modules, and last the rest."""
    return "." not in name.spelling, name.spelling.count("."), name.spelling.lower()


def page(title: str, description: str, blocks: list[str]) -> str:
    front = f"---\ntitle: {title}\ndescription: {description}\nbody-classes: reference\n---"
    return "\n\n".join([front, *blocks]) + "\n"


def write_reference(folder: Path) -> None:
    """Replaces `folder` with a page for each package, and an index of them."""
    names, index = api.public_names(), []
    listed, groups = {x.thing for x in names}, {key: [] for key in PAGES}
    for name in sorted(names, key=order):
        groups[package(name.thing)].append(name)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for key, group in groups.items():
        blocks = [block for name in group for block in entry(name, listed)]
        text = page(PAGES[key], f"The public names of rlnb.{key}.", blocks)
        (folder / f"{key}.qmd").write_text(text, encoding="utf-8")
        rows = [("name", "summary")]
        for name in group:
            summary = " ".join(api.docstring(name.thing).partition("\n\n")[0].split())
            rows.append((f"[`{name.spelling}`]({link(name.thing)})", escaped(summary)))
        index += [f"## {PAGES[key]}", table(rows)]
    index += ["## Types and tables", table([("name", "module", "choices"), *constants()])]
    about = (
        "These pages show the docstrings that `?` and `help` do. A name without `rlnb.` is a "
        "[building block](../index.ipynb#what-is-public) that you import from its module, or an "
        "object that rlnb gives you."
    )
    text = page(
        "API reference", "Every public name, with its options and members.", [about, *index]
    )
    (folder / "index.qmd").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_reference(api.NBS / "reference")
