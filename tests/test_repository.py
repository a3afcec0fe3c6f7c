"""The package is the export of the notebooks, and both are fit to publish."""

import ast
import json
import re
import runpy
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from helpers import ROOT, python

import rlnb

NOTEBOOKS = [x for x in ROOT.glob("nbs/**/*.ipynb") if ".ipynb_checkpoints" not in x.parts]


def modules(root):
    paths = (root / "rlnb").rglob("*.py")
    return {path.relative_to(root).as_posix(): path.read_text(encoding="utf-8") for path in paths}


def test_a_fresh_export_equals_the_package(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "rlnb").mkdir()
    shutil.copy(ROOT / "rlnb" / "__init__.py", tmp_path / "rlnb")
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=tmp_path, check=True)
    exported, committed = modules(tmp_path), modules(ROOT)
    assert sorted(committed) == sorted(exported), "A module has no notebook, or the reverse."
    assert [name for name in exported if exported[name] != committed[name]] == [], "make export"


def test_notebooks_are_small_and_hold_no_widget_state_or_local_path():
    for path in NOTEBOOKS:
        text = path.read_text(encoding="utf-8")
        assert len(text) < 400_000, path
        assert "widgets" not in json.loads(text)["metadata"], path
        assert "vnd.jupyter.widget" not in text, path
        assert not re.search(r"[\s\"'(]/(home|root|Users|tmp|work)/", text), path


def test_links_between_pages_lead_somewhere():
    for path in [ROOT / "README.md", *NOTEBOOKS]:
        text = path.read_text(encoding="utf-8")
        for target in re.findall(r"\]\(([\w./-]+\.(?:ipynb|png|gif|json|csv|toml|py))", text):
            assert (path.parent / target).is_file(), (path, target)


def test_the_link_check_of_the_site_finds_what_is_broken(tmp_path):
    broken_links = runpy.run_path(str(ROOT / "nbs/_scripts/check_links.py"))["broken_links"]
    assert broken_links(tmp_path)
    (tmp_path / "a b.html").write_text('<h1 id="top"></h1>')
    good, bad = ["a%20b.html#top", "/", "#", "mailto:x"], ["#top", "..", "a%20b.html#end", "c.png"]
    (tmp_path / "index.html").write_text("".join(f'<a href="{x}">' for x in good + bad))
    assert broken_links(tmp_path) == [f"index.html: {x}" for x in bad]


@cache
def site_step():
    return runpy.run_path(str(ROOT / "nbs/_scripts/site_pages.py"))["Page"]


def site_page(path):
    from fastcore.nbio import read_nb
    from nbdev.process import NBProcessor

    notebook = read_nb(path)
    NBProcessor(nb=notebook, procs=[site_step()], rm_directives="quarto", process=True)
    return notebook


def prose(cells):
    """The Markdown cells' text, without code blocks."""
    texts = ("".join(x["source"] or "") for x in cells if x["cell_type"] == "markdown")
    return re.sub(r"```.*?```", "", "\n".join(texts), flags=re.S)


def dead_links(pages, anchor):
    """Links in `pages`, a text for each path, to no page or to no heading that has that anchor."""
    headings = {k: re.findall(r"^#+ (.+)$", x.replace("`", ""), re.M) for k, x in pages.items()}
    return [
        f"{path.relative_to(ROOT)}: {file}#{section}"
        for path, text in pages.items()
        for file, section in re.findall(r"\]\(([\w./-]+\.ipynb|(?=#))#?([^)\s]*)\)", text)
        if (target := (path.parent / file).resolve() if file else path) not in pages
        or section not in ["", *map(anchor, headings[target])]
    ]


def jupyter_anchor(heading):
    return heading.strip().replace(" ", "-")


def pandoc_anchor(heading):
    words = re.sub(r"[^\w\s.-]", "", heading).lower().split()
    return re.sub(r"^[\W\d_]+", "", "-".join(words))


def test_a_dead_link_is_found():
    links = "[](#The-end) [](b.ipynb) [](b.ipynb#Up,-down) [](x.png) [](https://a.b/#c)"
    dead = ["#the-end", "b.ipynb#The-end", "c.ipynb#"]
    text = f"## The end\n{links} " + " ".join(f"[]({x})" for x in dead)
    pages = {ROOT / "a.ipynb": text, ROOT / "b.ipynb": "### Up, down"}
    assert dead_links(pages, jupyter_anchor) == [f"a.ipynb: {x}" for x in dead]


def test_links_to_notebooks_and_their_sections_work_in_jupyterlab():
    pages = {x: prose(json.loads(x.read_text("utf-8"))["cells"]) for x in NOTEBOOKS}
    pages |= {ROOT / x: (ROOT / x).read_text("utf-8") for x in ("README.md", "CHANGELOG.md")}
    assert dead_links(pages, jupyter_anchor) == []


def test_links_to_notebooks_and_their_sections_work_on_the_site():
    shown = {x: [c for c in site_page(x).cells if "hide" not in c.directives_] for x in NOTEBOOKS}
    assert dead_links({k: prose(x) for k, x in shown.items()}, pandoc_anchor) == []


def test_a_page_of_the_site_gets_a_title_and_folds_its_imports():
    notebook = site_page(ROOT / "nbs/api/core/advantages.ipynb")
    assert notebook.cells[0].source.startswith("---\ntitle: ")
    folded = [x.source for x in notebook.cells if "code-summary: Imports" in x.source]
    assert len(folded) == 1 and "import jax" in folded[0]


def test_type_checkers_see_the_names_that_python_does():
    stub = (ROOT / "rlnb" / "__init__.pyi").read_text(encoding="utf-8")
    exec(stub, declared := {"__package__": "rlnb"})
    assert sorted(name for name in declared if name[0] != "_") == rlnb.__all__
    for name in rlnb.__all__:
        assert getattr(rlnb, name) is declared[name]
    # A stub exports only what it imports as "x as x", and lazy_loader ignores any other alias.
    imports = [x for x in ast.parse(stub).body if isinstance(x, ast.ImportFrom)]
    assert [x.name for line in imports for x in line.names if x.asname != x.name] == []


def test_an_unknown_name_gets_the_usual_error():
    with pytest.raises(AttributeError, match="module 'rlnb' has no attribute 'ppo'"):
        _ = rlnb.ppo
    assert {"PPO", "probes", "wrappers", "__version__"} <= set(dir(rlnb))


def test_importing_loads_no_plotting_and_changes_nothing():
    output = python("""
        import os, random, signal, sys
        import jax, numpy as np

        def state():
            signals = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
            seeds = random.getstate(), np.random.get_state()[1].tolist()
            return dict(os.environ), signals, seeds, dict(jax.config.values)

        before = state()
        import rlnb
        assert state() == before
        for name in rlnb.__all__:
            getattr(rlnb, name)
        assert state()[1:3] == before[1:3]
        print(sorted({"matplotlib", "ipywidgets", "mediapy", "mujoco", "wandb"} & set(sys.modules)))
    """)
    assert output.strip() == "[]"
