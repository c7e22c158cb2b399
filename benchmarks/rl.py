"""What learning from profit earns after costs, beside imitation: on a planted edge, a random walk and real bars.

python -m benchmarks.rl ppo duet:reward duet:imitation --markets edge walk EURUSD --seeds 0 1

Each trains on 2024 in a fresh workspace, and is tested on January and February 2025. Real bars are found as usual.
"""

import argparse
import contextlib
import itertools
import tempfile
import time
from pathlib import Path

from backtest.api.run import Backtest, load_job_bars
from backtest.api.run_file import read_run_file

RUN_FILES = Path(__file__).resolve().parents[1] / "strategies"
SIMULATED = {"edge": "edge: 0.1", "walk": "random_walk: true"}
SMALL = "preset: small, epochs: 2"  # of the actors, so that each trains in about a minute
MODELS = [
    "ppo",
    *(f"{name}:{how}" for name in ("duet", "amct", "stockformer-actor") for how in ("reward", "imitation")),
]


def measure(name, market, seed, others):
    file, _, training = name.partition(":")
    changes = [f"seed={seed}", *([f"params={{{SMALL}, training: {training}}}"] if training else [])]
    if market in SIMULATED:
        changes += ["data.symbols=SYNTH", f"data.synth={{{SIMULATED[market]}, seed: {seed}}}"]
    else:
        changes += [f"data.symbols={market}", "data.stand_in=null"]
    strategy, job = read_run_file(RUN_FILES / f"{file}.yaml", changes + others)
    backtest = Backtest(job, strategy, load_job_bars(job))
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        started = time.process_time()
        fitted = backtest.fit(strategy)
        seconds = time.process_time() - started
        result = backtest.run(strategy, fitted)
    profit, knowing = result.metrics["net_profit"], (result.description["planted"] or {}).get("rule_profit")
    share = f"{profit / knowing:.0%} of {knowing:+,.0f}" if knowing else ""
    positions = result.metrics["positions"]
    return f"| {name} | {market} | {seed} | {positions:,} | {profit:+,.2f} | {share} | {seconds:.0f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="a run file's name, or NAME:TRAINING")
    parser.add_argument("--markets", nargs="+", default=[*SIMULATED, "EURUSD"], help="symbols, edge or walk")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--set", nargs="+", default=[], help="other changes to the run files, as KEY=VALUE")
    options = parser.parse_args()
    print(
        "| Model | Market | Seed | Positions | Net profit | Share of the knowing rule's | CPU seconds to train |"
    )
    for case in itertools.product(options.models, options.markets, options.seeds):
        print(measure(*case, options.set), flush=True)
