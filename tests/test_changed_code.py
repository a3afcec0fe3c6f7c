"""What was redefined takes effect, what was not is reused, and a save knows which code made it."""

import json
import shutil
import types
import warnings

import gymnasium
import jax
import numpy as np
import pytest
from helpers import ROOT, python

import rlnb

SMALL = rlnb.PPO(num_envs=4, rollout_steps=4, hidden=(4,), epochs=1, minibatches=1)
PAYING = """
import jax, jax.numpy as jnp, rlnb
from jax import lax

def pay(): return jnp.float32({amount})
def add(_, total): return total + pay()
def scanned(total, _): return total + pay(), None
jitted = jax.jit(pay)

class Paying(rlnb.probes.Counter):
    def step(self, key, state, action):
        ways = [
            lax.cond(action >= 0, pay, pay),
            lax.switch(action, [pay, pay]),
            lax.fori_loop(0, 1, add, 0.0),
            lax.scan(scanned, 0.0, length=1)[0],
            jitted(),
        ]
        return state, rlnb.Step(self.reset(key, state)[1], sum(ways) / 5, terminated=True)
"""


def notebook(source, **variables):
    exec(source, variables := {"__name__": "__main__"} | variables)
    return variables


def paying(amount="PAY"):
    cells = notebook(PAYING.format(amount=amount), PAY=1.0)
    return cells, cells["Paying"]()


def returns(run):
    return run.metrics.episode_return.tolist()


def test_a_global_that_an_inner_trace_reads_takes_effect():
    cells, env = paying()
    cells["PAY"] = 5.0
    cells["jitted"]()  # The user's own call leaves a trace too.
    for amount in (1.0, 2.0, 1.0):
        cells["PAY"] = amount
        run = rlnb.Run(env, SMALL, steps=16).train(progress=False)
        assert returns(run) == [amount] == run.evaluate(episodes=1).episode_return.tolist()


@pytest.mark.parametrize("amount", ["settings.PAY", "float(open(settings.PATH).read())"])
def test_so_does_an_attribute_of_a_module_or_a_file(amount, tmp_path):
    cells, env = paying(amount)
    settings = cells["settings"] = types.ModuleType("settings")
    settings.PATH = tmp_path / "pay.txt"
    policy = rlnb.Policy.from_function(env.spaces, lambda key, obs: 0)
    for settings.PAY in (1.0, 2.0):
        settings.PATH.write_text(str(settings.PAY))
        assert rlnb.evaluate(env, policy, episodes=1).episode_return.tolist() == [settings.PAY]


def test_the_shape_of_a_level_follows_a_global():
    source = "class Wide(rlnb.probes.Counter):\n  def sample_level(self, key): return zeros(WIDTH)"
    cells = notebook(source, rlnb=rlnb, zeros=jax.numpy.zeros)
    env = cells["Wide"]()
    for cells["WIDTH"] in (2, 3):
        assert env.level_shapes().shape == (cells["WIDTH"],)


def test_a_rule_follows_its_globals_for_any_number_of_rows():
    cells = notebook("rule = lambda key, obs: ACTION", ACTION=0)
    policy = rlnb.Policy.from_function(rlnb.make("CartPole").spaces, cells["rule"])
    for cells["ACTION"] in (0, 1):
        for rows in (1, 2):
            assert policy.act(np.zeros((rows, 4)))[0].tolist() == [cells["ACTION"]] * rows


def test_unchanged_code_is_not_traced_again(monkeypatch):
    run = rlnb.Run(paying()[1], SMALL, steps=64).train(16, progress=False)
    run.evaluate(episodes=1)
    monkeypatch.setattr(jax, "jit", lambda function, **_: pytest.fail(f"traced {function}"))
    assert len(run.train(progress=False).evaluate(episodes=1)) == 1


def test_a_save_records_the_code_that_trained_it(tmp_path, capsys):
    cells, env = paying()

    def make():
        return rlnb.Run(env, SMALL, steps=32, dir=tmp_path)

    run = make().train(16, progress=False)
    cells["PAY"] = 2.0
    assert returns(run.train(progress=False)) == [1, 2] == returns(make())
    assert "From step 16 the run trains with the changed code of env." in capsys.readouterr().out
    about = json.loads(max(tmp_path.glob("saves/*/run.json")).read_text())
    assert [x["step"] for x in about["code"]] == [0, 16] and [*about["code"][1]["digests"]] == [
        "env"
    ]

    cells["PAY"] = 1.0
    run.train(progress=False)  # The budget is spent, so this code trains nothing.
    with pytest.raises(rlnb.CheckpointError, match="env: its code has changed"):
        make()
    with pytest.warns(UserWarning, match="env: its code has changed"):
        copy = rlnb.load(tmp_path, env=env).save(tmp_path / "copy")
    cells["PAY"] = 2.0
    with warnings.catch_warnings(action="error"):
        assert rlnb.load(copy, env=env).step == 32


LOGGING = """
import gymnasium
LOG, PAY = [], 1.0

class Logging(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return 0, {}
    def step(self, action): return 0, PAY + 0 * len([LOG.append(action)]), True, False, {}
"""


def test_code_that_keeps_a_log_is_still_resumed_by_its_script(tmp_path):
    for until in (16, 48):
        cells = notebook(LOGGING)
        run = rlnb.Run(cells["Logging"], SMALL, steps=64, dir=tmp_path)
        run.train(until, progress=False).evaluate(episodes=1)
        assert run.train(until + 16, progress=False).step == until + 16 and cells["LOG"]


def test_a_constant_of_code_that_keeps_a_log_is_followed(tmp_path, capsys):
    cells = notebook(LOGGING)
    run = rlnb.Run(cells["Logging"], SMALL, steps=32, dir=tmp_path).train(16, progress=False)
    assert rlnb.Run(notebook(LOGGING)["Logging"], SMALL, steps=32, dir=tmp_path).step == 16
    cells["PAY"] = 5.0
    assert returns(run.train(progress=False)) == [1, 5]
    assert "From step 16 the run trains with the changed code" in capsys.readouterr().out


def test_the_class_behind_a_registered_id_counts(tmp_path, monkeypatch):
    cells = notebook(LOGGING.replace("LOG.append(action)", ""))
    spec = gymnasium.envs.registration.EnvSpec("Logging-v0", cells["Logging"])
    monkeypatch.setitem(gymnasium.registry, "Logging-v0", spec)
    rlnb.Run("gymnasium:Logging-v0", SMALL, steps=16, dir=tmp_path).train(progress=False)
    cells["PAY"] = 2.0
    with pytest.raises(rlnb.CheckpointError, match="env's class: its code has changed"):
        rlnb.Run("gymnasium:Logging-v0", SMALL, steps=16, dir=tmp_path)


def test_a_live_run_follows_an_id_that_is_registered_again_or_refuses(monkeypatch):
    def register(old="", new=""):
        source = LOGGING.replace("LOG.append(action)", "").replace(old, new)
        spec = gymnasium.envs.registration.EnvSpec("Logging-v0", notebook(source)["Logging"])
        monkeypatch.setitem(gymnasium.registry, "Logging-v0", spec)
        return rlnb.Run("gymnasium:Logging-v0", SMALL, steps=48)

    run = register().train(16, progress=False)
    register("return 0, PAY", "return 0, 2 * PAY")
    assert returns(run.train(32, progress=False)) == [1, 2]
    register("Discrete(2)", "Discrete(2, start=-1)")
    with pytest.raises(ValueError, match="this run was made with"):
        run.train(progress=False)


@pytest.mark.integration
def test_an_edit_of_the_library_counts_and_an_upgrade_does_not(tmp_path):
    package = shutil.copytree(ROOT / "rlnb", tmp_path / "rlnb")
    script = """
        import rlnb
        learner = rlnb.PPO(num_envs=4, rollout_steps=4, hidden=(4,), epochs=1, minibatches=1)
        try:
            print(rlnb.Run(rlnb.probes.Counter(), learner, steps=16, dir="a").train(progress=False))
        except rlnb.CheckpointError as error:
            print(error)
    """

    def after_editing(path, old, new):
        text = (package / path).read_text("utf-8")
        assert old in text
        (package / path).write_text(text.replace(old, new), "utf-8")
        return python(script, cwd=tmp_path)

    assert "step 16" in python(script, cwd=tmp_path)
    assert "Resuming" in after_editing("learners/off_policy/losses.py", " * ", " / ")
    edited = after_editing("core/advantages.py", " * ", " / ")
    assert "rlnb.core.advantages: its code has changed" in edited
    assert "Resuming" in after_editing("__init__.py", rlnb.__version__, "99")
