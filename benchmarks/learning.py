"""What the shipped run files learn, beside the linear baseline: on real bars, planted edges and a random walk.

python -m benchmarks.learning duet pva recurrent:gru --markets EURUSD weak regime walk --seeds 0 1 2

Each trains on 2024 in a fresh workspace and is tested on all that there is of 2025. Real bars are found as usual.
"""

import argparse
import contextlib
import itertools
import tempfile
from pathlib import Path

import torch

from backtest.api.run import Backtest, load_job_bars
from backtest.api.run_file import read_run_file

RUN_FILES = Path(__file__).resolve().parents[1] / "strategies"
# For M1 and for M5 bars. The regimes differ so that each hides from the baseline of that timeframe's features.
SIMULATED = {
    "weak": ("edge: 0.028", "edge: 0.028"),
    "regime": ("edge: 0.08, regime: [0.55, 0.95]", "edge: 0.06, regime: [0, 0.65]"),
    "walk": ("random_walk: true", "random_walk: true"),
}
HEADINGS = (
    "Model | Market | Seed | Threads | Rank IC | Baseline | Off rollover | Baseline | Accuracy | Baseline "
    "| Trades to March | Net profit"
)


def measure(name, market, seed):
    file, _, cell = name.partition(":")
    changes = [f"seed={seed}", "test.end=2026-01-01", *([f"params.cell={cell}"] if cell else [])]
    if market in SIMULATED:
        synth = SIMULATED[market][file not in ("duet", "amct")]
        changes += ["data.symbols=SYNTH", f"data.synth={{{synth}, seed: {seed}}}"]
    else:
        changes += [f"data.symbols={market}", "data.stand_in=null"]
    strategy, job = read_run_file(RUN_FILES / f"{file}.yaml", changes)
    dataset = load_job_bars(job)
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        result = Backtest(job, strategy, dataset).run(strategy)
    scores = next(iter(result.description["diagnostics"].values()))["forecasts"]

    def with_margin(name, suffix=""):
        low, high = (scores[f"{name}_{end}{suffix}"] for end in ("low", "high"))
        return f"{scores[name + suffix]:.3f} ± {(high - low) / 2:.3f}"

    cells = [
        *map(str, (name, market, seed, torch.get_num_threads())),
        *(
            with_margin(name, end)
            for end in ("", "_off_rollover")
            for name in ("rank_ic", "baseline_rank_ic")
        ),
        f"{scores['direction_accuracy']:.1%} ± {(scores['accuracy_high'] - scores['accuracy_low']) / 2:.1%}",
        f"{scores['baseline_accuracy']:.1%}",
        f"{(result.positions['entry_time'] < '2025-03-01').sum():,}",
        f"{result.metrics['net_profit']:+,.0f}",
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="a run file's name, or recurrent:CELL")
    parser.add_argument(
        "--markets", nargs="+", default=["EURUSD"], help=f"symbols, or {', '.join(SIMULATED)}"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    print(f"| {HEADINGS} |")
    for case in itertools.product(options.models, options.markets, options.seeds):
        print(measure(*case), flush=True)
