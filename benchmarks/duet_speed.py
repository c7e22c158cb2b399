"""DUET's closed-loop test and its training, beside a literal eager port of the same network.

python -m benchmarks.duet_speed EURUSD_M1.parquet
"""

import argparse
import contextlib
import tempfile
from dataclasses import asdict, replace

import torch

from backtest import load_bars, run
from backtest.learning.account_features import ACCOUNT_SIZE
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


class Timed(Duet):
    """Trains briefly: speed does not depend on what the weights are."""

    epochs: int = 1
    epoch_size: int = 16_000  # the two phases in the proportion that the defaults give them
    validation_size: int = 128
    sequence_epochs: int = 1
    sequence_epoch_size: int = 3_600

    def _learn(self, lesson):
        """Both phases, with the roll-outs through the broker."""
        seconds, learned = best_time(lambda: super(Timed, self)._learn(replace(lesson, folder=None)), 0, 1)
        RATES["training"] = (self.epoch_size + self.sequence_epoch_size) / seconds
        return learned

    def _validate(self, stage, runtime):
        return {"rule": asdict(self._untuned_rule(stage, self.lots))}  # so it trades all the time

    @classmethod
    def _trade(cls, copies, stage, runtime):
        """From bars to the ledger: features and their look-ahead check, encode, scan, act and the broker."""

        def afresh():
            for copy in copies.values():
                copy._seen = None
            return super(Timed, cls)._trade(copies, stage, runtime)

        seconds, ledger = best_time(afresh)
        RATES["test"] = len(stage.market.time) / seconds
        return ledger


RATES = {}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars")
    bars = {"EURUSD": load_bars(parser.parse_args().bars)}
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        result = run(Timed, bars, device="cpu", **SPLIT)
    print(f"Tested on {len(result.equity):,} bars, with {len(result.orders):,} orders")
    for name, literal in (("test", literal_encode), ("training", literal_training)):
        rate, batch = max((literal(batch), batch) for batch in BATCHES)
        print(
            f"{name}: {RATES[name]:,.0f} a second; literal {rate:,.0f} in batches of {batch}; {RATES[name] / rate:.1f}x"
        )
