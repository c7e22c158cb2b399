"""The size of the trades and of the account have no say in which threshold is chosen."""

import pytest

from backtest import Signals, run, simulate_bars
from tests.learning.small import DUET, market
from tests.learning.test_hooks import Linear


def chosen(strategy, bars, **sections):
    model = run(strategy, bars, **sections).description["models"]["SYNTH"]
    return model.get("rule", model)


class Sized(Linear):
    size: float = 0.1

    def decide(self, outputs, bars):
        return Signals(entries=super().decide(outputs, bars).entries, lots=self.size, max_bars=self.horizon)


def test_rounding_a_commission_to_cents_does_not_choose():
    bars = {"SYNTH": simulate_bars(end="2024-01-20", edge=0.05, edge_bars=8, seed=3)}
    sizes = [Linear(lots=lots) for lots in (0.01, 0.05, 0.1)] + [Sized(size=0.01), Sized(size=1)]
    costs = {"spread": 0, "commission": 0.49}
    assert len({chosen(one, bars, costs=costs)["threshold"] for one in sizes}) == 1


@pytest.mark.parametrize(
    "sections",
    [
        {"params": {"lots": 50}},
        {"account": {"deposit": 120}},
        {"rules": {"total_loss": "0.1%"}},
        {"rules": {"profit_target": "0.1%"}},
    ],
)
def test_margin_and_limits_do_not_choose(sections):
    bars, costs = {"SYNTH": simulate_bars(end="2024-01-20")}, {"spread": 10}
    threshold = chosen(Linear, bars, costs=costs)["threshold"]
    assert chosen(Linear, bars, costs=costs, **sections)["threshold"] == threshold > 0


def test_an_actors_rule_is_the_same_at_any_size():
    rules = [chosen("duet", market(4), params=DUET | {"lots": lots}) for lots in (0.1, 0.01, 50)]
    assert [rule.pop("max_lots") for rule in rules] == [0.1, 0.01, 50]
    assert rules[0] == rules[1] == rules[2]
