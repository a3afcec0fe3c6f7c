"""Nothing outside `Run` uses a private member of one: no module, notebook or benchmark."""

import ast
import json
import re

import pytest
from helpers import ROOT

RUN = ROOT / "rlnb" / "runs" / "run.py"


def private_members():
    """The private methods of `Run`, and the private attributes that it uses on itself."""
    tree = ast.parse(RUN.read_text(encoding="utf-8"))
    (cls,) = (x for x in tree.body if isinstance(x, ast.ClassDef) and x.name == "Run")
    nodes = list(ast.walk(cls))
    names = {x.attr for x in nodes if isinstance(x, ast.Attribute)}
    names |= {x.name for x in nodes if isinstance(x, ast.FunctionDef)}
    return {name for name in names if re.fullmatch(r"_[a-z_]*[a-z]", name)}


def accesses(code):
    names = "|".join(sorted(private_members()))
    member = rf"(?<!\bself)\.(?:{names})\b|[\"'](?:{names})[\"']"
    return re.findall(rf"{member}|\brun\._(?!repr_)[a-z]\w*|__new__\(\s*(?:\w+\.)*Run\b", code)


def code_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        text = "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])
    return text


@pytest.mark.parametrize(
    "code",
    [
        "runs[0]._trainer.config",
        "run.train()._trainer",
        'getattr(x, "_trainer")',
        "run._anything",
        "object.__new__(rlnb.Run)",
    ],
)
def test_the_search_finds_an_access(code):
    assert accesses(code) and not accesses("self._trainer, run._repr_html_()")


def test_only_its_own_module_uses_a_private_member_of_a_run():
    patterns = ("rlnb/**/*.py", "nbs/**/*.ipynb", "tests/benchmarks/**/*.py")
    paths = [x for pattern in patterns for x in ROOT.glob(pattern) if x.name != "_modidx.py"]
    paths = [x for x in paths if ".ipynb_checkpoints" not in x.parts]
    found = {x.relative_to(ROOT).as_posix(): y for x in paths if (y := accesses(code_of(x)))}
    allowed = ["run._keywords", "__new__(Run", "run._attach", "run._trainer"]
    assert found == {"rlnb/runs/run.py": allowed, "nbs/api/runs/run.ipynb": allowed}
