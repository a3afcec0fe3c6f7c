"""Times the share of training that goes to the bar and the curves, in JupyterLab.

python tests/benchmarks/live_curves.py [--save]
"""

import json
import sys
import tempfile
from pathlib import Path

from record import save_result

sys.path.append(str(Path(__file__).parents[1]))
from lab import notebook

# Fast updates and a full table of 2,000 rows make the most work for the curves.
CELL = """
import json, time
import rlnb
from rlnb.views.widgets.progress_bar import ProgressBar

def timed(method):
    def call(*arguments):
        began = time.perf_counter()
        result = method(*arguments)
        spent.append(time.perf_counter() - began)
        return result
    return call

spent, results = [], []
for name in ("__enter__", "__exit__", "say", "move"):
    setattr(ProgressBar, name, timed(getattr(ProgressBar, name)))
run = rlnb.preset("cartpole-ppo", steps=1e8, log_every=1024, epochs=1, minibatches=1)
run.train(2000 * 1024, progress=False)
for _ in range(3):
    spent, began = [], time.perf_counter()
    run.train(run.step + 2_000_000)
    seconds = time.perf_counter() - began
    results.append({"seconds": round(seconds, 2), "drawing_share": round(sum(spent) / seconds, 4)})
with open("results.json", "w") as file:
    json.dump(results, file)
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, notebook(Path(name), CELL) as lab:
        lab.run(0)
        print(results := json.loads(Path(name, "results.json").read_text()))
    if "--save" in sys.argv:
        save_result("live_curves", results)
