"""The Denoised MDP beside Dreamer on SwingUp, in the four scenes of Wang et al. (2022).

    python tests/benchmarks/swing_up.py [--scenes video ...] [--methods M ...] [--seeds N] [--save]

A return is the mean true reward of 200 greedy episodes, before a video that training never saw.
R² is of a linear probe of x, which is all that the policy reads, on 300 episodes of random actions.
Stored runs are skipped. Dreamer's are of seeds 10 to 14, and the Denoised MDP's of 20 to 24, or to
29 in the video scene. Neither was tuned on its own. With --save, one run is filmed for the guide.
"""

import argparse
import itertools
from functools import partial
from pathlib import Path

from record import measured

import rlnb

GUIDES = Path(__file__).parents[2] / "nbs" / "guides"
METHODS = ("denoised", "dreamer")
SCENES = {
    "clean": {"background": None},
    "video": {},
    "sensor": {"noisy_sensor": True},
    "jitter": {"camera_jitter": True},
}


def measure(scene: str, method: str, seed: int, film: bool) -> dict:
    run = rlnb.preset(f"swingup-{method}", seed=seed, **SCENES[scene])
    truthful = run.env.replace(noisy_sensor=False)  # It shows the same images.
    halfway, returns = (
        run.train(step, progress=False)
        .evaluate(env=truthful, episodes=200, greedy=True)
        .episode_return
        for step in (50_000, 100_000)
    )
    if film:
        known = run.env.replace(held_out=False)  # The decoder cannot draw the test's video.
        video = rlnb.film_model(run.policy, known, episodes=2, fps=5)["reconstructions"]
        video.save(GUIDES / "swing-up-reconstructions.gif")
    return {
        "halfway_return": round(float(halfway.mean()), 1),
        "return": round(float(returns.mean()), 1),
        "return_standard_error": round(float(returns.sem()), 2),
        "r2": rlnb.probe_latents(run.policy, run.env).round(3).to_dict(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=list(SCENES)[1:])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20, 25))
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given = parser.parse_args()
    for values in itertools.product(given.scenes, given.methods, given.seeds):
        job = partial(measure, *values, film=given.save and values == ("video", "denoised", 20))
        case = dict(zip(("scene", "method", "seed"), values, strict=True))
        measured("swing_up", case, job, ["--save"] if given.save else None, cold=False)


if __name__ == "__main__":
    main()
