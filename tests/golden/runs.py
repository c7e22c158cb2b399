"""Every shipped run file at a tiny size. `python -m tests.golden.runs NAME ...` records what those give now."""

import contextlib
import sys
import tempfile
from pathlib import Path

import pandas as pd
import torch
import yaml

from backtest import run, simulate_bars
from tests.learning import small

HERE = Path(__file__).parent
SHIPPED = HERE.parents[1] / "strategies"
NAMES = sorted(file.stem for file in SHIPPED.glob("*.yaml") if file.stem != "portfolio")
TRADE = ["symbol", "side", "lots", "entry_time", "entry_price", "exit_time", "exit_price", "profit"]

_BRIEFLY = {"epochs": 1, "epoch_size": 1024, "validation_size": 256}
_SMALLER = {
    "amct": small.AMCT,
    "chronos": {"model": "amazon/chronos-bolt-tiny", "window": 32},
    "duet": small.DUET,
    "ppo": {"envs": 32, "steps": 20_000},
    "pva": small.PVA,
    "stockformer": small.STOCKFORMER | _BRIEFLY,
    "stockformer-actor": small.STOCKFORMER_ACTOR,
    "stockformer-stocks": small.STOCKFORMER | _BRIEFLY | {"top_k": 3, "drop": 1},
    "momentum": {"top": 3},
    "lstm": _BRIEFLY | {"epochs": 8, "learning_rate": 0.01},
    **dict.fromkeys(("duet-forecast", "gru", "recurrent"), _BRIEFLY),
}


def tiny_run(name):
    """Its trades, and every tenth forecast."""
    sections = yaml.safe_load((SHIPPED / f"{name}.yaml").read_text())
    params = sections.get("params", {}) | _SMALLER.get(name, {})
    params |= {"orders": SHIPPED / params["orders"]} if "orders" in params else {}
    strategy = str(SHIPPED / sections["strategy"]) if ".py:" in sections["strategy"] else sections["strategy"]
    timeframe = sections["data"]["timeframe"]
    if timeframe == "D1":
        bars, periods = small.stocks(), {"test": {"start": "2022-10-01"}}
    else:
        start, end = ("2024-12-30", "2025-01-08") if timeframe == "M1" else ("2024-12-09", "2025-01-15")
        bars = {"EURUSD": simulate_bars(start=start, end=end, edge=0.4, edge_bars=20)}
        periods = {"test": {"start": "2025-01-06" if "train" in sections else "2025-01-02"}}
    account = sections.get("account", {})
    result = run(strategy, bars, params=params, data={"timeframe": timeframe}, account=account, **periods)
    return result.trades[TRADE], result.predictions[["time", "symbol", "score"]].iloc[::10]


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        runs = {name: tiny_run(name) for name in sys.argv[1:] or NAMES}
    for number, kind in enumerate(("trades", "forecasts")):
        tables = [own[number].assign(run=name) for name, own in runs.items() if len(own[number])]
        old = pd.read_parquet(file := HERE / f"{kind}.parquet")
        table = pd.concat([old[old["run"].isin({*NAMES} - {*runs})], *tables]).sort_values(
            "run", kind="stable"
        )
        table.to_parquet(file, index=False, compression="zstd")
