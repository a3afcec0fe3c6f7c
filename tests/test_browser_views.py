"""The live curves, the stop button and the editor in JupyterLab, in a window of 900 pixels."""

import json
import os
import re

import pytest

pytest.importorskip("playwright")
from lab import CHROMIUM, notebook
from playwright.sync_api import expect

import rlnb

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="Chromium is missing"),
]
TRAIN = """
import rlnb
learner = rlnb.PPO(num_envs=16, rollout_steps=8, hidden=(8,), lr=0.003)
run = rlnb.Run(rlnb.probes.RandomGoal(), learner, steps=1e10, log_every=128).train()
"""
GO_ON = "run = stopped_run; del stopped_run; run.train()"
EDITOR = """
import pathlib, time
import rlnb
from rlnb.views.widgets.editor import Editor
from rlnb.views.widgets.selection import Selection
maze = rlnb.make("Maze", max_steps=8)
forward = rlnb.Policy.from_function(maze.spaces, lambda key, obs: 2)
Editor(Selection(maze, forward, rlnb.load_levels("two.txt")))
"""
BUSY = """
print("busy", flush=True)
while not pathlib.Path("go").exists():
    time.sleep(0.1)
"""


def test_stopping_going_on_and_reading_the_curves_untrusted(tmp_path):
    cells = TRAIN, GO_ON, "run.train(until=run.step + 1280)", "run"
    with notebook(tmp_path, *cells, width=900) as lab:
        page = lab.page
        for number, advice in enumerate(
            ["and stopped_run.train() goes on", "and run.train() goes on"]
        ):
            output = lab.run(number, wait=False)
            curve = output.locator(".rlnb-curves img").first
            expect(curve).not_to_have_attribute("src", curve.get_attribute("src"))
            lab.command("notebook:interrupt-kernel")
            error = output.locator('[data-mime-type="application/vnd.jupyter.stderr"]').last
            expect(error).to_contain_text(re.compile(r"^KeyboardInterrupt at step [\d,]+\. "))
            assert advice in (said := error.inner_text().strip()) and "\n" not in said
            lab.wait_until_idle()

        trained, card = lab.run(2), lab.run(3)
        expect(trained).to_contain_text("Run at step")
        for output in (trained, card):
            expect(output.locator(".rlnb-curves")).to_have_count(1)
        returns = [re.findall(r"return ([\d.]+)", x.inner_text()) for x in (trained, card)]
        assert len(returns[0]) == 1 and returns[0] == returns[1]

        page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        saved = json.loads((tmp_path / "test.ipynb").read_text())
        assert saved["cells"][0]["outputs"][-1]["ename"] == "KeyboardInterrupt"
        saved["cells"] = [cell | {"metadata": {}} for cell in saved["cells"][2:]]
        (tmp_path / "copy.ipynb").write_text(json.dumps(saved))  # Nobody has signed this one.
        page.goto(page.url.replace("test.ipynb", "copy.ipynb"))
        lab.wait_until_idle()
        assert not page.evaluate("jupyterapp.shell.currentWidget.model.cells.get(0).trusted")
        pictures = page.locator('img[alt="Curve of return"]:visible')
        expect(pictures).to_have_count(2)
        sizes = pictures.evaluate_all("all => all.map(x => [x.naturalWidth, x.width])")
        assert all(pixels == 480 and 230 <= width <= 290 for pixels, width in sizes)


def test_the_editor_does_what_was_meant_while_the_kernel_is_busy(tmp_path):
    (tmp_path / "two.txt").write_text("name: hall\n....\n>..G\n\nname: step\n>G\n")
    with notebook(tmp_path, EDITOR, BUSY, width=900) as lab:
        output = lab.run(0)

        def press(name):
            output.get_by_role("button", name=name).click()

        def cell(place):
            return output.locator(f'[data-cell="{place}"]')

        expect(cell("1,0")).to_have_attribute("data-mark", ">")
        expect(lab.run(1, wait=False)).to_contain_text("busy")
        for name, tool, place in [
            ("first", "Goal", "0,3"),
            ("second", "Agent", "0,0"),
            ("", "Wall", "1,1"),
        ]:
            press(tool)
            cell(place).click()
            if name:
                output.locator(".rlnb-name input").clear()
                output.locator(".rlnb-name input").press_sequentially(name)
            press("Save")
        (tmp_path / "go").touch()
        expect(output).to_contain_text("Saved as 'second (2)'")
        levels = rlnb.load_levels(tmp_path / "my_levels.txt")
        text = "name: first\n...G\n>...\n\nname: second\n>..G\n....\n"
        text += "\nname: second (2)\n>..G\n.#..\n"
        assert levels.env.format_levels(levels) == text
        expect(output.locator(".rlnb-name input")).to_have_value("second")

        cell("0,0").click()
        expect(cell("0,0")).to_have_attribute("data-mark", "v")
        cell("0,3").click()  # A wall spares the goal, so there is nothing to undo.
        output.get_by_label("level", exact=True).select_option("step")
        expect(output.locator("[data-cell]")).to_have_count(2)
        press("Undo")
        expect(output.get_by_label("level", exact=True)).to_have_value("hall (edited)")
        press("Undo")
        expect(cell("0,0")).to_have_attribute("data-mark", ">")
        expect(cell("1,1")).to_have_attribute("data-mark", "#")
