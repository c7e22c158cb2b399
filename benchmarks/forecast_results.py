"""The shipped forecasters' accuracy: on a planted edge, on a random walk, or on real symbols.

python -m benchmarks.forecast_results pva planted walk EURUSD GBPUSD
"""

import argparse

from backtest import run, simulate_bars
from benchmarks.actor_edge import EDGE, EDGE_BARS
from benchmarks.workload import SPLIT

SIMULATED = {"planted": {"edge": EDGE, "edge_bars": EDGE_BARS}, "walk": {"random_walk": True}}
WIDER = 3.29 / 1.96  # from a 95% interval to 99.9%


def measure(model, market):
    """A row of a Markdown table. Real bars are found as for a run file."""
    simulated = market in SIMULATED
    bars = {"SYNTH": simulate_bars(end="2025-03-01", **SIMULATED[market])} if simulated else None
    data = {"symbols": ["SYNTH" if simulated else market], "timeframe": "M5"}
    strategy, _, cell = model.partition(":")
    result = run(
        strategy, bars, params={"preset": "small"} | ({"cell": cell} if cell else {}), data=data, **SPLIT
    )
    scores, metrics = result.description["diagnostics"][data["symbols"][0]]["forecasts"], result.metrics
    margin = (scores["accuracy_high"] - scores["accuracy_low"]) / 2 * (WIDER if simulated else 1)
    cells = [
        f"{scores['direction_accuracy']:.1%} ± {margin:.1%}",
        *(
            "" if scores[name] is None else f"{scores[name]:.1%}"
            for name in ("accuracy_off_rollover", "majority_accuracy", "calibration_error")
        ),
        *(f"{1e4 * scores[name]:.2f}" for name in ("magnitude_mae", "directional_return")),
        f"{scores['forecast_sharpe_proxy']:.3f}",
        f"{scores['encoder_loss']:.2f}" if "encoder_loss" in scores else "",
        f"{metrics['trades']:,}",
        f"{metrics['net_profit']:+,.0f}",
    ]
    return f"| {model} | {market} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="pva, stockformer, duet-forecast, or recurrent:CELL")
    parser.add_argument("markets", nargs="+")
    options = parser.parse_args()
    print(
        "| Model | Market | Accuracy | Off rollover | Majority | Calibration error | Magnitude MAE, bp ",
        end="",
    )
    print("| Directional return, bp | Sharpe proxy | Encoder loss | Trades | Net profit |")
    for market in options.markets:
        print(measure(options.model, market), flush=True)
