"""`rlnb.play` in JupyterLab: an episode by keyboard, and its clone."""

import os
import re

import pytest

pytest.importorskip("playwright")
from lab import CHROMIUM, notebook
from playwright.sync_api import expect

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="Chromium is missing"),
]

PLAY = """
import rlnb
game = rlnb.play("Maze", "corner.txt")
game
"""
CLONE = """
data = game.dataset
clone = rlnb.Run("Maze", rlnb.BC(hidden=(16,), lr=0.03), data=data, steps=8000, eval_every=None)
(again,) = clone.train(progress=False).rollout("corner.txt", greedy=True)
print("played", [x.actions.tolist() for x in data], "cloned", again.steps.action.tolist())
data
"""
LIVE = """
swing = rlnb.play(rlnb.make("Pendulum", max_steps=12), fps=20)
swing
"""
TORQUES = 'print("torques", swing.dataset[0].actions.ravel().tolist())'


def test_an_episode_is_played_by_keyboard_and_cloned(tmp_path):
    (tmp_path / "corner.txt").write_text(">..\n##.\n##G\n")
    with notebook(tmp_path, PLAY, CLONE, LIVE, TORQUES) as lab:
        keyboard, pad = lab.page.keyboard, lab.run(0).locator(".rlnb-play")
        status, picture = pad.get_by_role("status"), pad.get_by_alt_text("The state")
        first = picture.get_attribute("src")
        pad.get_by_role("button", name="left").click()
        expect(status).to_contain_text("Playing: 1 step,")
        expect(picture).not_to_have_attribute("src", first)
        for key in ("Backspace", "ArrowUp", "ArrowUp", "ArrowRight", "ArrowUp", "ArrowUp"):
            keyboard.press(key)
        expect(status).to_have_text("Ended after 5 steps, return 0.982. 1 episode kept.")
        expect(pad.get_by_role("button", name="forward")).to_be_disabled()
        keyboard.press("Enter")
        expect(picture).to_have_attribute("src", first)

        output = lab.run(1)
        expect(output).to_contain_text("played [[2, 2, 1, 2, 2]] cloned [2, 2, 1, 2, 2]")
        expect(output).to_contain_text("Dataset of 1 episode, 5 steps")
        expect(output.locator("canvas").first).to_be_visible()

        pad = lab.run(2).locator(".rlnb-play")
        pad.get_by_alt_text("The state").click()
        keyboard.press("ArrowRight")  # One tap, and then time goes on with no torque.
        expect(pad.get_by_role("status")).to_contain_text("Ended after 12 steps")
        expect(lab.run(3)).to_contain_text(re.compile(r"torques \[(2\.0, )+(0\.0, )+0\.0\]"))
