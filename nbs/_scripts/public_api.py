"""Lists what is public, and reads its docstrings as `?` shows them.

The site's reference and tests/test_docstrings.py both start here.
"""

import ast
import dataclasses
import inspect
import json
import re
import textwrap
import typing
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import rlnb
from rlnb.envs.catalog import offered
from rlnb.envs.kinetix.adapter import Kinetix

NBS = Path(__file__).parents[1]

# What a user's code is given, beyond the return annotations of rlnb's functions and of Run.
GIVEN = {
    "analysis.evidence": ["Evidence"],
    "curricula.contract": ["Played"],
    "experience.collector": ["Episodes"],
    "experience.contract": ["Outcomes"],
    "tracking.trackers": ["TrackedRun"],
    "views.widgets.controls": ["Explorer", "View"],
}
TABLES = ("Args", "Attributes", "Raises", "Options, with defaults")
HEADING = re.compile(
    rf"^({'|'.join(TABLES)}|Returns|Yields|Examples?):\n((?:(?:    .*)?\n)*)", re.M
)


@dataclasses.dataclass(frozen=True)
class Name:
    """A public class or function. `spelling` is how a program gets it."""

    thing: Any
    spelling: str
    imported_from: str | None = None

    @property
    def notebook(self) -> str:
        """The notebook that defines it, relative to nbs/."""
        return notebook_of(self.thing.__module__)


def notebook_of(module: str) -> str:
    return "/".join(["api", *module.split(".")[1:]]) + ".ipynb"


def building_blocks() -> list[tuple[str, str]]:
    """The module and the name of each import that the index lists."""
    last = json.loads((NBS / "index.ipynb").read_text(encoding="utf-8"))["cells"][-1]
    return [(x.module, y.name) for x in ast.parse("".join(last["source"])).body for y in x.names]


def public_names() -> list[Name]:
    """Every public class and function, once. Constants and type aliases have no docstring."""
    found = []
    for name in rlnb.__all__:
        if inspect.ismodule(thing := getattr(rlnb, name)):
            found += [Name(getattr(thing, x), f"rlnb.{name}.{x}") for x in thing.__all__]
        else:
            found.append(Name(thing, f"rlnb.{name}"))
    for name, thing in offered("ENVIRONMENTS").items():
        found.append(Name(thing, f'rlnb.make("{name}")'))
    found.append(Name(Kinetix, 'rlnb.make("kinetix:s")'))
    found += [Name(getattr(import_module(x), name), name, x) for x, name in building_blocks()]
    functions = [getattr(rlnb, x) for x in rlnb.__all__]
    functions += [getattr(rlnb.Run, x) for x in members(rlnb.Run)]
    for function in filter(inspect.isfunction, functions):
        returned = function.__annotations__.get("return")
        kinds = typing.get_args(returned) or [returned]
        found += [Name(x, x.__name__) for x in kinds if isinstance(x, type)]
    for module, names in GIVEN.items():
        found += [Name(getattr(import_module(f"rlnb.{module}"), x), x) for x in names]
    first = {id(x.thing): x for x in reversed(found) if is_ours(x.thing)}
    return list(reversed(first.values()))


def is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("rlnb.")


def docstring(thing: Any) -> str:
    """What `?` shows, unless it is a class's inherited text or a dataclass's signature."""
    if not isinstance(thing, type):
        return inspect.getdoc(thing) or ""
    text = inspect.cleandoc(vars(thing).get("__doc__") or "")
    return re.sub(rf"\A{thing.__name__}\(.*\)$", "", text, flags=re.M).strip()


def sections(text: str) -> list[tuple[str, str]]:
    """The heading and body of each part of a docstring. Prose has the heading ""."""
    first, *rest = HEADING.split(text + "\n")
    found = [("", first)]
    for heading, body, prose in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        found += [(heading, body), ("", prose)]
    return [(x, textwrap.dedent(body).strip("\n")) for x, body in found if body.strip()]


def entries(body: str) -> list[tuple[list[str], str]]:
    """The names and the meaning in each "name, name (default): meaning" of a section."""
    lines = [" ".join(x.split()) for x in re.split(r"\n(?=\S)", body)]
    found = [re.fullmatch(r"([\w*, ]+?)(?: \(.*?\))?: (.*)", x) for x in lines]
    if not all(found):
        raise ValueError(f"Expected 'name: meaning', not {lines[found.index(None)]!r}.")
    return [(x[1].split(", "), x[2]) for x in found]


def meanings(thing: Any) -> dict[str, str]:
    """What the docstring's tables say of each argument, option and attribute."""
    tables = [entries(body) for x, body in sections(docstring(thing)) if x in TABLES]
    return {x.lstrip("*"): text for rows in tables for names, text in rows for x in names}


def members(cls: type) -> dict[str, type]:
    """Each public method and property of `cls`, and the class of ours that defines it."""
    found = {}
    for base in reversed(cls.__mro__):
        for name, x in vars(base).items():
            if name == "__call__" or name[0] != "_":
                found.pop(name, None)
                kinds = property | cached_property | classmethod | staticmethod
                if is_ours(base) and (isinstance(x, kinds) or (callable(x) and is_ours(x))):
                    found[name] = base
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {name: base for name, base in found.items() if name not in [x.name for x in fields]}


def attributes(cls: type) -> list[str]:
    """The public fields and class variables of `cls`, and what its methods assign to `self`."""
    names = []
    for base in filter(is_ours, reversed(cls.__mro__)):
        (body,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        lines = [x for x in body.body if isinstance(x, ast.Assign | ast.AnnAssign)]
        stored = [x for x in ast.walk(body) if isinstance(getattr(x, "ctx", None), ast.Store)]
        own = [x for line in lines for x in ast.walk(line) if x in stored]
        names += [x.id for x in own if isinstance(x, ast.Name)]
        dotted = [x for x in stored if isinstance(x, ast.Attribute)]
        names += [x.attr for x in dotted if ast.unparse(x.value) == "self"]
    return [x for x in dict.fromkeys(names) if x[0] != "_" and x not in members(cls)]


def member_docstring(cls: type, name: str) -> str:
    """A member's docstring. Like `?`, it takes that of the member that it overrides."""
    found = (getattr(x, name) for x in cls.__mro__ if name in vars(x))
    documented = (x for x in found if callable(x) or isinstance(x, property | cached_property))
    return inspect.cleandoc(next(filter(None, (x.__doc__ for x in documented)), ""))
