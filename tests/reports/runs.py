"""Strategies and made-up model output for the tests of reports."""

from dataclasses import replace

import numpy as np

from backtest import Signals, Strategy


class CoinFlip(Strategy):
    seed: int = 0
    every: int = 60
    stop: int = 0
    lots: float = 0.1

    def signals(self, bars):
        sides = np.random.default_rng(self.seed).choice([-1, 1], len(bars))
        entries = sides * (np.arange(len(bars)) % self.every == 0)
        stops = {"sl_points": self.stop, "tp_points": self.stop}
        return Signals(entries=entries, lots=self.lots, max_bars=self.every - 1, **stops)


class Momentum(Strategy):
    """Follows the edge that SYNTH can plant."""

    lookback: int = 60
    stop: int = 0

    def signals(self, bars):
        move = np.sign(bars.close.diff(self.lookback))
        entries = move * (np.arange(len(bars)) % 30 == 0)
        return Signals(entries=entries, lots=0.1, max_bars=29, sl_points=self.stop, tp_points=2 * self.stop)


def as_walk_forward_of_a_model(result):
    """The result, with all the optional parts that a network and a walk-forward add."""
    random, span = np.random.default_rng(0), result.description["test"]
    history = [
        {"phase": phase, "epoch": epoch, "train": 1 / epoch, "validation": 1.2 / epoch if epoch > 1 else None}
        for phase in ("encoder", "actor")
        for epoch in (1, 2, 3)
    ]
    model = {"device": "cpu", "history": history, "rule": {"threshold": 0.123456, "horizon": 30}}
    model["validation"] = result.metrics | span | {"rules_tried": 12}
    diagnostics = {
        "forecasts": {"direction_accuracy": 0.523, "majority_accuracy": 0.507, "encoder_loss": np.nan},
        "confidence": [
            {"strength": step / 10, "stated": 0.5 + step / 20, "accuracy": 0.5 + step / 50, "count": 100}
            for step in range(5)
        ],
        "experts": [[0.2, 0.5, 0.3], [0.4, 0.4, 0.2]],
        "mask": [random.random((size, size)).round(2).tolist() for size in (45, 135)],
    }
    symbols = result.description["settings"]["data"]["symbols"]
    trained = {"models": dict.fromkeys(symbols, model), "diagnostics": dict.fromkeys(symbols, diagnostics)}
    fold = {"test": span, "metrics": result.metrics, "sweep": None} | trained
    folds = [fold | {"fold": 1, "train": None}, fold | {"fold": 2, "train": span}]
    metrics = result.metrics | {"direction_accuracy": 0.523, "ic": 0.031, "rank_ic": None}
    return replace(result, metrics=metrics, run=replace(result.run, folds=folds))
