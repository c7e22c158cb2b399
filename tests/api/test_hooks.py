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
