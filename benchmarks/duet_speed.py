"""DUET's closed-loop test and its training, beside a literal eager port of the same network.

python -m benchmarks.duet_speed EURUSD_M1.parquet
"""

import argparse
import contextlib
import tempfile
from dataclasses import replace
from unittest.mock import patch

import torch

from backtest import load_bars
from backtest.api.run import Backtest, load_job_bars, make_job
from backtest.learning.actor.account_features import ACCOUNT_SIZE
from backtest.learning.actor.strategy import ActorModel
from backtest.nets.duet import DuetNet, DuetSizes
from backtest.strategies.duet import Duet
from benchmarks.literal_duet import make_literal
from benchmarks.timing import best_time
from benchmarks.workload import SPLIT

BATCHES = (1, 4, 8, 16, 32, 64, 256)


def literal_network():
    return make_literal(DuetNet(120, 9, ACCOUNT_SIZE, DuetSizes()))


def literal_encode(batch):
    network, windows = literal_network().eval(), torch.randn(batch, 120, 9)
    with torch.inference_mode():
        return batch / best_time(lambda: network.encode(windows), 1)[0]


def literal_training(batch):
    network, windows, account = (
        literal_network(),
        torch.randn(batch, 120, 9),
        torch.randn(batch, 1, ACCOUNT_SIZE),
    )
    optimiser = torch.optim.Adam(network.parameters(), fused=True)

    def step():
        optimiser.zero_grad()
        latents, _ = network.scan(network.encode(windows)[:, None], torch.zeros(batch, network.scan_size))
        network.act(latents, account, torch.zeros(batch, network.act_size))[0].square().mean().backward()
        optimiser.step()

    return batch / best_time(step, 1)[0]


# Briefly, since speed does not depend on the weights; the two phases are in the proportion of the defaults.
BRIEFLY = {
    "epochs": 1,
    "epoch_size": 16_000,
    "validation_size": 128,
    "sequence_epochs": 1,
    "sequence_epoch_size": 3_600,
}


def our_rates(bars):
    strategy, job = make_job(Duet(**BRIEFLY), SPLIT | {"device": "cpu"})
    backtest, rates, fit = Backtest(job, strategy, load_job_bars(job, bars)), {}, ActorModel.fit

    def timed_fit(model, data):
        """Both phases, with the roll-outs through the broker."""
        seconds, found = best_time(lambda: fit(model, replace(data, folder=None)), 0, 1)
        rates["training"] = (strategy.epoch_size + strategy.sequence_epoch_size) / seconds
        return found

    with patch.object(ActorModel, "fit", timed_fit):
        fitted = backtest.fit(strategy)
    (trader,) = fitted.traders
    trader.trained.metadata.learned["rule"]["threshold"] = 0.0  # so that it trades all the time

    def test():
        """From bars to the ledger: features and their look-ahead check, encode, scan, act and the broker."""
        trader.latest = None
        return fitted.trade(backtest.testing, backtest.runtime).ledger

    seconds, ledger = best_time(test)
    print(f"Tested on {len(ledger.equity):,} bars, with {len(ledger.orders):,} orders")
    return rates | {"test": len(ledger.equity) / seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars")
    bars = {"EURUSD": load_bars(parser.parse_args().bars)}
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        rates = our_rates(bars)
    for name, literal in (("test", literal_encode), ("training", literal_training)):
        rate, batch = max((literal(batch), batch) for batch in BATCHES)
        print(
            f"{name}: {rates[name]:,.0f} a second; literal {rate:,.0f} in batches of {batch}; {rates[name] / rate:.1f}x"
        )
