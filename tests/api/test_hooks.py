import pytest
from sklearn.linear_model import Ridge

from backtest import EstimatorStrategy, InputError, Signals, Strategy, run, simulate_bars, sweep, train

BARS = {"SYNTH": simulate_bars(end="2024-01-04")}


class Rule(Strategy):
    def signals(self, bars):
        return Signals(lots=0.1)


class Allocation(Strategy):
    def weights(self, panel):
        return panel.close * 0 + 0.5


class Model(EstimatorStrategy):
    def estimator(self):
        return Ridge()


@pytest.mark.parametrize(
    ("cls", "hook"),
    [
        *((Model, hook) for hook in ("signals", "on_bar", "weights", "prepare", "on_fill")),
        *((Rule, hook) for hook in ("on_bar", "weights", "prepare", "on_fill")),
        *((Allocation, hook) for hook in ("signals", "on_bar", "prepare", "on_fill")),
    ],
)
def test_a_hook_that_would_never_be_called_is_refused(cls, hook):
    mixed = type("Mixed", (cls,), {hook: lambda self, *arguments: None})
    calls = [
        lambda: run(mixed, BARS),
        lambda: run([Rule, mixed], BARS),
        lambda: sweep(mixed, BARS, grid={"seed": [0]}),
    ]
    for call in calls + [lambda: train(mixed, BARS)] * (cls is Model):
        with pytest.raises(InputError, match=f"Mixed has .*`{hook}`"):
            call()


def test_a_parameter_named_weights_is_the_users_own():
    class Blend(Rule):
        weights: tuple[float, ...] = (0.5, 0.5)

    assert run(Blend, BARS).metrics["trades"] == 1


@pytest.mark.parametrize("hook", ["features", "labels", "network", "decide", "reward", "rebalance"])
def test_what_belongs_to_another_kind_is_refused(hook):
    with pytest.raises(InputError, match=f"Mixed has `{hook}`"):
        run(type("Mixed", (Rule,), {hook: "1W" if hook == "rebalance" else lambda self: None}), BARS)


class Helpers:
    def prepare(self, bars):
        return self.features(bars)

    def features(self, bars):
        return bars.close * 0


class HelpedRule(Helpers, Strategy):
    rebalance: int = 10

    def signals(self, bars):
        return Signals(lots=self.prepare(bars) + 1 / self.rebalance)


class HelpedAllocation(Helpers, Strategy):
    rebalance: str = "1M"

    def weights(self, panel):
        return self.prepare(panel) + 0.5


@pytest.mark.parametrize("cls", [HelpedRule, HelpedAllocation])
def test_a_helper_that_the_users_code_calls_may_have_a_hooks_name(cls):
    assert run(cls, BARS).metrics["trades"] == 1


def test_so_may_a_models():
    class Helped(Model):
        def prepare(self, bars):
            return super().features(bars)

        def features(self, bars):
            return self.prepare(bars)

    assert run(Helped, BARS).trades.equals(run(Model, BARS).trades)


def test_a_helper_named_weights_is_the_users_own():
    class Smoothed(Strategy):
        def weights(self, length):
            return length / 10

        def signals(self, bars):
            return Signals(lots=self.weights(2))

    assert run(Smoothed, BARS).trades["lots"].tolist() == [0.2]
