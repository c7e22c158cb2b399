"""Each shipped run file at a tiny size, replayed and on the fake terminal, against its backtest.

python -m benchmarks.live_agreement [--bars 1000] [NAME ...]
"""

import argparse
import contextlib
import tempfile

import torch

from tests.live.sessions import closed
from tests.live.shipped import NAMES, on_the_terminal, replayed, tiny

DAILY = {"momentum": 120, "stockformer-stocks": 120}
SLOW_TO_TRADE = {"london": 2200, "replay": 2200}
# A partial take-profit is sent at a quote, and the fake terminal quotes only the open of a bar.
ALSO = {"london": {"at one price": {"one_price": True}}}
# A hedging account splits a position that is added to.
ALSO |= {name: {"netting": {"netting": True}} for name in DAILY}


def compared(live, backtest):
    if len(live) != len(backtest):
        return f"{len(live)} trades against {len(backtest)}"
    same = (live.eq(backtest) | (live.isna() & backtest.isna())).all(axis=1)
    return f"{same.sum()} of {len(backtest)}"


def main(names, count):
    for name in names:
        own = DAILY.get(name) or max(count, SLOW_TO_TRADE.get(name, 0))
        found = {"replay": compared(*(one.trades for one in replayed(*tiny(name, own))))}
        for label, options in ({"terminal": {}} | ALSO.get(name, {})).items():
            with contextlib.chdir(tempfile.mkdtemp(dir=".")) if options else contextlib.nullcontext():
                live, backtest = on_the_terminal(*tiny(name, own, **options))
            gap = live.metrics["net_profit"] - backtest.metrics["net_profit"]
            found[label] = f"{compared(closed(live), closed(backtest))}, net profit {gap:+.2f}"
        print(f"{name:<20}" + "; ".join(f"{label}: {text}" for label, text in found.items()), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--bars", type=int, default=1000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        main(arguments.names, arguments.bars)
