"""The figures beside a run's curves agree with them."""

import re

import pytest

import rlnb


@pytest.mark.integration
def test_the_bar_and_the_card_say_where_the_curve_ends(capsys):
    """Early on, the many short episodes at the start outnumber the few long ones at the end."""
    learner = rlnb.PPO(num_envs=16, rollout_steps=64, normalize_obs=True)
    run = rlnb.Run("CartPole", learner, steps=10_240).train()
    end = run.plot("episode_return").axes[0].lines[0].get_ydata()[-1]
    assert end > 1.5 * run.episodes.episode_return.tail(100).mean()
    for text in (capsys.readouterr().err, run._repr_html_()):
        assert float(re.findall(r"return ([\d.]+)", text)[-1]) == pytest.approx(end, rel=0.01)
