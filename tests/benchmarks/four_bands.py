"""What each latent part holds on FourBands, and what the policies earn.

    python tests/benchmarks/four_bands.py [PRESET ...] [--seeds 0 1 2] [--set K=V] [--save] [--wall]

Each run collects its own data. Probes and correlations use 300 new episodes of random actions, and
returns 1,000 episodes. With --save a row replaces the stored one of its preset and seed, and seed 0
of fourbands-denoised is filmed for the guide. With --wall the wall-clock time of each preset's
first seed is kept too, compiling included: run nothing else beside it.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from record import RESULTS, save_result

import rlnb
from rlnb.analysis.methods.world_models import random_episodes
from rlnb.learners.world_models.model_pictures import as_frames, follow
from rlnb.utils.trees import concatenate, take
from rlnb.views.methods.world_models import film_model

GUIDES = Path(__file__).parents[2] / "nbs" / "guides"
PRESETS = ["fourbands-denoised", "fourbands-denoised-sac", "fourbands-dreamer", "fourbands-xyz"]


def reward_correlations(run: rlnb.Run) -> dict[str, float]:
    """Of each predicted share of the reward with its true term."""
    model, rng, rows = run.learner.model(run.policy.state), np.random.default_rng(0), []
    for steps in random_episodes(run.env, 300):
        frames = as_frames(steps, run.env.action_space)
        rows.append(take((follow(model, frames, rng), frames.info["factors"]), slice(5, None)))
    latents, factors = concatenate(rows)
    terms = {"x": 1 - np.abs(factors["p"] - 0.6), "y": 0.5 * factors["u"]}
    pairs = {part: (model.reward(latents, part), terms[part]) for part in terms if part in latents}
    return {part: round(float(np.corrcoef(*pair)[0, 1]), 3) for part, pair in pairs.items()}


def measure(name: str, seed: int, options: dict, wall: bool, film: bool) -> dict:
    began, cpu = time.perf_counter(), time.process_time()
    run = rlnb.preset(name, seed=seed, **options).train(progress=False)
    row = {"preset": name, "seed": seed, "cpu_seconds": round(time.process_time() - cpu)}
    row |= {"options": options} if options else {}
    row |= {"wall_seconds": round(time.perf_counter() - began)} if wall else {}
    if film:
        for kind, video in film_model(run.policy, run.env, episodes=1, fps=6).items():
            video.save(GUIDES / f"four-bands-{kind}.gif")
    returns = run.evaluate(episodes=1000, greedy=True).episode_return
    return row | {
        "return": round(float(returns.mean()), 1),
        "return_standard_error": round(float(returns.sem()), 2),
        "r2": rlnb.probe_latents(run.policy, run.env).round(3).to_dict(),
        "reward_correlation": reward_correlations(run),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    parser.add_argument("--set", nargs="+", default=[], help="other options, as in beta_z=0.5")
    parser.add_argument("--wall", action="store_true")
    given, stored = parser.parse_args(), RESULTS / "four_bands.json"
    options = {k: json.loads(x) for k, _, x in (text.partition("=") for text in given.set)}
    for name, seed in ((x, n) for x in given.presets for n in given.seeds):
        film = given.save and (name, seed, options) == (PRESETS[0], 0, {})
        row = measure(name, seed, options, given.wall and seed == given.seeds[0], film)
        print(row, flush=True)
        if given.save:
            old = json.loads(stored.read_text())["results"] if stored.exists() else []
            rows = {(x["preset"], str(x.get("options", "")), x["seed"]): x for x in [*old, row]}
            save_result("four_bands", [rows[key] for key in sorted(rows)], ["--save"])


if __name__ == "__main__":
    main()
