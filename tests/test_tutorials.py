"""The tutorials run in a real kernel, in an empty folder, and show what their text says.

With STORE=1, their outputs are written back to nbs/tutorials. With RLNB_WHEEL, the environment is
Colab's, in which the first cell installs that wheel and may upgrade only flax.
"""

import configparser
import importlib.metadata
import importlib.util
import itertools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def sources(name):
    cells = json.loads((ROOT / "nbs" / "tutorials" / f"{name}.ipynb").read_text("utf-8"))["cells"]
    return ["".join(x["source"]) for x in cells]


def exercises(name):
    """Code that asserts that each exercise fails as it is set, and passes with its solution."""
    lines = []
    for text, cell in itertools.pairwise(sources(name)):
        if solution := re.search(r"<summary>A solution.*?```python\n(.*?)```", text, re.S):
            (check,) = re.findall(r"^print\((check_.*)\)$", cell, re.M)
            lines += [f"assert (said := {check}).startswith('Not yet'), said", solution[1]]
            lines += [f"assert (said := {check}).startswith('Right'), said"]
    return lines


CLAIMS = {
    "1_first_agent": """
assert results.episode_return.mean() > 450 and actions.tolist() == [0, 1]
assert not run.diagnose() and "too far" in repr(hasty.diagnose())""",
    "2_ppo_from_parts": "assert results.episode_return.mean() > 400",
    "14_q_learning": """
assert np.allclose(sweeps[-1], exact) and np.abs(learnt[-1] - exact).max() < 0.05
assert (learnt[0].max(1) > 0).sum() < (learnt[-1].max(1) > 0).sum()
assert np.abs(narrow.max(1) - exact.max(1)).max() > 0.3
assert final.table.error.abs().mean() < 0.03 and results.success.all()""",
    "3_curricula": """
last = run.metrics.ffill().iloc[-1]
assert last.buffer_learnability_after > 2 * last.sampled_learnability_mean
assert (table.loc["SFL"] > table.loc["random levels"]).all() and table["all"]["SFL"] > 0.9""",
    "4_continual_learning": """
means = table.mean()
assert means["OWL", "told"] > 0.9
assert means["OWL", "hidden"] > means["no penalty", "hidden"] + 0.2""",
    "5_driving": """
assert table.goal["5 cars"].min() > outcomes(brake).goal + 0.1 and run.metrics.stage.max() >= 2""",
    "6_denoising": """
assert table.x["p"] > 0.8 and table.x[["u", "n"]].max() < 0.3 < table.y[["u", "n"]].min()""",
    "7_comparing": "assert len(rates.runs) == 15 and len(comparison.improvement()) >= 1",
    "8_own_curriculum": """
assert run.metrics.density.iloc[0] == 0 and run.metrics.density.iloc[-1] > 0.5""",
    "9_research_loop": """
assert all(x.score.value > -130 for x in searches.values()) and sorted(returns)[5] > -130
assert Path("acrobot.pdf").read_bytes().startswith(b"%PDF") and len(comparison.summary()) == 3""",
    "12_demonstrations": """
above = table["mean"] + 2 * table["sem"]
assert table["mean"]["PPO from the clone"] > max(above["stand-in"], above["clone"]), table""",
    "15_several_agents": """
assert abs(alike.evaluate(episodes=2000).success.mean() - 6 / 27) < 0.04
assert sorted(each.door) == [0, 1, 2] and each.success.all() and rooms.env.robots == 2""",
    "13_xland": """
assert run.env == env and results.after.mean() > 2 * results.before.mean()
assert shares.buffer["put it beside another"] < shares.random["put it beside another"] / 2""",
    "10_own_environment": """
masked, unmasked = (x.metrics.loaded.gt(table.loaded["best fit"]).argmax() for x in runs.values())
assert 2 * masked < unmasked and table.loaded["PPO with the mask"] > table.loaded["best fit"] + 10
assert (best_fit(obs), action[0]) == (0, 1)""",
    "11_plasticity": """
first, last = by_rule(worn).head(5).mean(), by_rule(worn).tail(5).mean()
assert last.episode_return < first.episode_return and (last > first)[dormant + weights].all()
low, rising = (x.tail(5).mean() for x in scans.values())
assert low.episode_return > 0.5 and rising[dormant[1]] > low[dormant[1]] + 0.15
assert table["mean return"].idxmax() == "both" == table.iloc[:, 1].idxmin()
assert table.iloc[:3, 1].min() > 0.7""",
}


def first_cell(name):
    return sources(name)[1]


def test_all_begin_with_one_cell_that_has_the_repository_of_the_settings():
    assert {x.stem for x in (ROOT / "nbs" / "tutorials").glob("*.ipynb")} == set(CLAIMS)
    (settings := configparser.ConfigParser()).read(ROOT / "settings.ini", encoding="utf-8")
    (cell,) = set(map(first_cell, CLAIMS))
    assert f'REPOSITORY = "{settings["DEFAULT"]["git_url"]}"' in cell, "make export"


def test_that_cell_installs_only_what_is_missing_and_never_by_name(tmp_path, monkeypatch):
    commands, lines = [], first_cell("1_first_agent").splitlines()
    cell = "\n".join(line for line in lines if not line.startswith("REPOSITORY ="))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(subprocess, "run", lambda command, check: commands.append(command[-2:]))
    exec(cell, {"REPOSITORY": ""})
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(RuntimeError, match="make wheel"):
        exec(cell, {"REPOSITORY": ""})
    (wheel := Path.cwd() / "rlnb-0.1.0-py3-none-any.whl").touch()
    for address in ("", "file:///clone"):
        exec(cell, {"REPOSITORY": address})
    kept = f"jax=={importlib.metadata.version('jax')}"
    assert commands == [[kept, wheel], [kept, "git+file:///clone"]]


def store(notebook, path):
    """Writes the outputs into the file, without widgets and bars, and changes nothing else."""
    stored = json.loads(path.read_text(encoding="utf-8"))
    for cell, executed in zip(stored["cells"], notebook.cells, strict=False):
        if cell["cell_type"] == "code":
            live = ("<progress", "rlnb-still")
            cell["outputs"] = [x for x in executed.outputs if not any(k in str(x) for k in live)]
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    path.write_text(json.dumps(stored, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


FIRST, *LATER = CLAIMS


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(FIRST, marks=pytest.mark.integration),
        *(pytest.param(name, marks=pytest.mark.slow) for name in LATER),
    ],
)
def test_tutorial(name, tmp_path):
    import nbclient
    import nbformat

    if wheel := os.environ.get("RLNB_WHEEL"):  # As if uploaded, for where rlnb is not installed.
        shutil.copy(wheel, tmp_path)
    notebook = nbformat.read(path := ROOT / "nbs" / "tutorials" / f"{name}.ipynb", 4)
    checks = exercises(name)
    assert bool(checks) == any("## Exercises" in x for x in sources(name))
    notebook.cells += map(nbformat.v4.new_code_cell, [CLAIMS[name], *checks])
    try:
        nbclient.execute(notebook, cwd=tmp_path, timeout=3600, store_widget_state=False)
    finally:
        if os.environ.get("STORE"):
            store(notebook, path)
    outputs = [x for cell in notebook.cells[2:] for x in cell.get("outputs", ())]
    assert [x.text for x in outputs if x.get("name") == "stderr"] == []
    if wheel:
        importlib.invalidate_caches()
        pins = re.findall(r"^(.+)==(.+)$", (ROOT / "tests/versions/colab.txt").read_text(), re.M)
        assert [name for name, x in pins if importlib.metadata.version(name) != x] == ["flax"]
