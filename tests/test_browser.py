"""rlnb as its users meet it: in JupyterLab, with a mouse and a keyboard."""

import base64
import io
import json
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("playwright")
from lab import CHROMIUM, new_page, notebook
from playwright.sync_api import expect

import rlnb

TRAIN = """
import rlnb
learner = rlnb.PPO(num_envs=16, rollout_steps=8, hidden=(8,), lr=0.003)
run = rlnb.Run(rlnb.probes.RandomGoal(), learner, steps=1e10, log_every=128)
run.train()
"""
GO_ON = """
stopped = run.step
run.train(until=stopped + 1280)
print("went on", run.step - stopped, stopped > 0, run.metrics.step.diff().max())
"""
EXPLORE = """
import rlnb
agent = rlnb.pretrained("maze-sfl")
explorer = agent.explore("hall.txt")
explorer
"""
PLAY = """
hall = rlnb.load_levels("hall.txt")
player = agent.player(rlnb.LevelSet(hall.env, hall.arrays, ["</script><b>hall"]), greedy=True)
display(player)
player.save("player.html")
"""
STATES = """
import numpy as np
from rlnb.utils.trees import take
tabs = {x: explorer[x].figure.axes[0].images[0].get_array() for x in ("episode", "what if", "why")}
level = explorer["failures"].levels[0]
played = agent.rollout(level, episodes=32)[explorer.selection["episode"].value]
values = played.steps.extras.value * agent.policy.normalizers.reward_unit
step = np.abs(played.steps.reward[:-1] + agent.learner.gamma * values[1:] - values[:-1]).argmax()
state = take(played.states, step)
truth = dict(state=agent.env.render(state), step=step, place=state.position, won=played.success)
np.savez("states.npz", **tabs, **truth)
"""
SEARCH = """
env, learner = rlnb.probes.RandomGoal(), learner.replace(lr=0.001)
rlnb.tune(env, learner, steps=1e10, space={"lr": [0.01, 0.0001]}, trials=2, parallel=2)
"""
HANDLE = ":is(.noUi-handle, .ui-slider-handle):visible"
HALL = "name: hall\n.....\n>...G\n.....\n"


def open_tab(output, name):
    output.get_by_text(name, exact=True).first.click()


def train_stop_slide_and_draw(lab, folder):
    page, output = lab.page, lab.run(0, wait=False)
    expect(output).to_contain_text("compiling")
    expect(output).to_contain_text(re.compile(r"\d:\d\d left"))
    curve = output.locator(".rlnb-curves img").first
    expect(curve).not_to_have_attribute("src", curve.get_attribute("src"))
    page.get_by_title(re.compile("^Interrupt the kernel")).first.click()
    expect(output).to_contain_text("stopped")
    expect(output).to_contain_text("KeyboardInterrupt")
    lab.command("notebook:clear-cell-output")
    expect(lab.run(1)).to_contain_text("went on 1280 True 128")

    output = lab.run(2)
    picture = output.locator("img.widget-image:visible")
    first = picture.get_attribute("src")
    output.locator(HANDLE).first.press("ArrowRight")
    expect(output.locator(".widget-readout:visible").first).to_have_text("1")
    expect(picture).not_to_have_attribute("src", first)

    open_tab(output, "Editor")
    results, marks = output.locator(".rlnb-results"), output.locator('[data-mark="#"]')
    expect(results).to_contain_text("100% (32 of 32)")
    top, bottom = (output.locator(f'[data-cell="{row},2"]') for row in (0, 2))
    top.drag_to(bottom)
    expect(results).to_contain_text("0% (0 of 32)")
    expect(results).to_contain_text("unsolvable")
    expect(marks).to_have_count(3)
    for key in ("ArrowRight", "ArrowRight", " "):  # Opens the wall at its top.
        output.locator(".rlnb-board").press(key)
    expect(marks).to_have_count(2)
    expect(results).not_to_contain_text("0% (0 of 32)")
    output.get_by_role("button", name="Save").click()
    expect(output).to_contain_text("Saved as 'mine'")
    lab.save()

    levels = rlnb.load_levels(folder / "my_levels.txt")
    assert levels.env.format_levels(levels) == "name: mine\n.....\n>.#.G\n..#..\n"
    cells = json.loads((folder / "test.ipynb").read_text())["cells"]
    kinds = [{kind for x in cell["outputs"] for kind in x.get("data", ())} for cell in cells]
    assert "image/png" in kinds[1] and "image/png" in kinds[2]


def drive(shown, steps):
    """Scrubs and plays an episode of `steps` steps."""
    readout, scene = shown.locator("output"), shown.locator("canvas").first
    expect(readout).to_have_text(f"step 0 of {steps}")
    pixels = "canvas => canvas.toDataURL()"
    drawn = "canvas => canvas.getContext('2d').getImageData(0, 0, 1, 1).data[3]"
    scene.page.wait_for_function(drawn, arg=scene.element_handle())
    first = scene.evaluate(pixels)
    shown.get_by_role("slider", name="Step").click()
    expect(readout).to_have_text(f"step {steps // 2} of {steps}")
    for key in ("Home", "ArrowRight"):
        shown.page.keyboard.press(key)
    expect(readout).to_have_text(f"step 1 of {steps}")
    changed = "([canvas, old]) => canvas.toDataURL() !== old"
    scene.page.wait_for_function(changed, arg=[scene.element_handle(), first])
    shown.get_by_role("button", name="Play").click()
    expect(readout).to_have_text(f"step {steps} of {steps}")
    expect(shown.get_by_role("button", name="Play")).to_be_visible()


def play_in_a_plain_page(lab, folder):
    expect(lab.run(3).get_by_role("link")).to_have_text("player.html")
    page, errors, requests = new_page(lab.page.context.browser), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.clock.install()
    page.goto(address := (folder / "player.html").as_uri())
    shown = page.locator(".rlnb-player")
    expect(shown.get_by_label("Episode")).to_have_text("</script><b>hall")
    expect(shown.locator(".rl-taken")).to_contain_text("forward")
    drive(shown, 4)

    shown.get_by_text("surprised the critic").click()
    step = re.search(r"step (\d+)", shown.locator(".rl-moment").first.text_content())[1]
    shown.locator(".rl-moment").first.click()
    expect(shown.locator("output")).to_have_text(f"step {step} of 4")

    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 600"))
    shown.get_by_role("slider", name="Step").press("Home")
    shown.get_by_role("button", name="Play").click()
    page.clock.run_for(400)  # Two steps, at six a second.
    shown.get_by_role("button", name="Pause").click()
    page.clock.run_for(5000)
    assert shown.locator("output").text_content() == "step 2 of 4"
    assert not errors and [x for x in requests if not x.startswith("data:")] == [address]
    page.close()


def choose(output, name):
    return output.get_by_label(name, exact=True).filter(visible=True)


def fork(lab):
    open_tab(output := lab.output(2), "Episode")
    expect(choose(output, "level")).to_have_value("hall (edited)")  # The drawing is selected.
    choose(output, "level").select_option("hall")
    expect(choose(output, "episode")).to_have_value("0: success at step 4")
    output.locator(HANDLE).first.press("End")
    expect(output.locator(".widget-readout:visible").first).to_have_text("4")
    open_tab(output, "What if")
    expect(watch := output.get_by_role("button", name="Watch four of them")).to_be_visible()
    expect(output.locator(".widget-readout:visible").first).to_have_text("3")  # Before the goal.
    picture = output.locator("img.widget-image:visible")
    before = picture.get_attribute("src")
    output.get_by_label("action").select_option(label="right")  # The best other one is left.
    expect(picture).not_to_have_attribute("src", before)
    watch.click()
    own, changed = (output.locator(".rl-pane").nth(n) for n in (0, 1))
    expect(own).to_contain_text(re.compile("^as it is.*success after 1 step,"))
    expect(own.locator(".rl-taken")).to_contain_text("forward")
    expect(changed.locator(".rl-taken")).to_contain_text("right")


def follow_a_failure(lab, folder):
    """Opens a failure, picks its largest surprise, forks there and asks why."""
    open_tab(output := lab.output(2), "Failures")
    expect(choose(output, "among")).to_be_visible()
    choose(output, "among").select_option(index=1)
    expect(choose(output, "open")).to_contain_text("level")
    output.get_by_role("button", name="Open in Surprises").click()
    expect(player := output.locator(".rlnb-player:visible")).to_contain_text("timed out after")
    (listed := output.locator("select[size]:visible")).select_option(index=0)
    level, number, step = re.search(
        r"in (.+), episode (\d+), step (\d+):", listed.input_value()
    ).groups()
    expect(player.get_by_title(f"Surprise 1, at step {step}")).to_be_visible()

    canvases = []
    for name in ("Surprises", "What if", "Why", "Episode", "Then and now", "Editor"):
        open_tab(output, name)
        if name in ("Surprises", "Then and now"):
            expect(player.locator(".rl-pane")).to_have_count(1 + (name != "Surprises"))
            expect(player.locator("output")).to_contain_text(f"step {step} of")
            canvases.append(
                player.locator(".rl-pane").last.locator("canvas").first.element_handle()
            )
        else:
            expect(output.locator(".widget-readout:visible").first).to_have_text(step)
        expect(choose(output, "level")).to_have_value(level)
        expect(choose(output, "episode")).to_have_value(re.compile(f"^{number}: timed out"))
    outline = output.locator('.rlnb-board polygon[fill="none"]')

    lab.run(4)
    found = dict(np.load(folder / "states.npz"))
    assert found["step"] == int(step) and not found["won"]
    files = [x.evaluate("x => x.toDataURL()").partition(",")[2] for x in canvases]
    frames = [np.asarray(Image.open(io.BytesIO(base64.b64decode(x))))[..., :3] for x in files]
    for frame in (*frames, found["episode"], found["what if"], found["why"]):
        assert np.array_equal(frame, found["state"])
    y, x = found["place"] + 0.5
    expect(outline).to_have_attribute("transform", re.compile(rf"^translate\({x} {y}\)"))

    open_tab(output, "Surprises")  # The player's own slider moves the other tabs too.
    player.get_by_role("slider", name="Step").press("ArrowRight")
    open_tab(output, "Episode")
    expect(output.locator(".widget-readout:visible").first).to_have_text(str(int(step) + 1))


def watch_and_stop_a_search(lab):
    output = lab.run(5, wait=False)
    expect(output).to_contain_text("2 of 2 trials begun")
    curve = output.locator(".rlnb-curves img")
    expect(curve).not_to_have_attribute("src", curve.get_attribute("src"))
    lab.command("notebook:interrupt-kernel")
    error = output.locator('[data-mime-type="application/vnd.jupyter.stderr"]').last
    expect(error).to_contain_text("stopped_search.train() goes on")
    assert "\n" not in error.inner_text().strip()
    lab.wait_until_idle()


def reopen_under_a_new_kernel(lab, folder):
    expect(lab.output(2).locator(".rlnb-still")).to_be_hidden()
    lab.save()
    shutil.copy(folder / "test.ipynb", folder / "trusted.ipynb")
    lab.open("trusted.ipynb")
    still = lab.output(2)
    expect(still.get_by_text("Error displaying widget")).to_be_attached()
    expect(still.get_by_text("Error displaying widget")).to_be_hidden()
    expect(still.locator("img:visible")).to_have_count(1)
    expect(still.get_by_text("Run the cell again")).to_be_visible()
    drive(lab.output(3), 4)


def reopen_untrusted(lab, folder):
    """An edit outside JupyterLab ends its trust in a notebook."""
    edited = (folder / "test.ipynb").read_text("utf-8").replace("greedy=True", "greedy=1")
    (folder / "untrusted.ipynb").write_text(edited, "utf-8")
    lab.open("untrusted.ipynb")
    expect(lab.output(3).get_by_text("Trust the notebook")).to_be_visible()
    for output in map(lab.output, (2, 3)):
        expect(picture := output.locator("img:visible")).to_have_count(1)
        assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 400
        assert len(output.inner_text()) < 200 and "widget" not in output.inner_text()


@pytest.mark.integration
@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="Chromium is not on the PATH")
def test_a_notebook_from_training_to_reopening(tmp_path):
    """One test, so that its parts share one JupyterLab however the tests are spread."""
    (tmp_path / "hall.txt").write_text(HALL)
    with notebook(tmp_path, TRAIN, GO_ON, EXPLORE, PLAY, STATES, SEARCH, width=900) as lab:
        train_stop_slide_and_draw(lab, tmp_path)
        play_in_a_plain_page(lab, tmp_path)
        fork(lab)
        follow_a_failure(lab, tmp_path)
        watch_and_stop_a_search(lab)
        reopen_under_a_new_kernel(lab, tmp_path)
        reopen_untrusted(lab, tmp_path)
