"""Absurd numbers, and settings that would have no effect, are refused before any work."""

import pytest

from backtest import InputError, Strategy, challenge, compare, make_env, optimise, simulate_bars, sweep

RULES, GRID = {"profit_target": "1%"}, {"size": [1]}


class Never(Strategy):
    size: float = 1

    def signals(self, bars):
        pytest.fail("It was run.")


@pytest.mark.parametrize(
    ("call", "keywords", "message"),
    [
        *[
            (challenge, {"rules": RULES, "days": days}, "at most 36,500")
            for days in (1e300, float("nan"), -1, "9")
        ],
        (challenge, {"rules": RULES, "every": "9" * 20 + "W"}, "at most 999"),
        (challenge, {"rules": RULES, "walk_forward": {"every": "1M"}}, "does not use"),
        (challenge, {"rules": RULES, "sweep": {"grid": GRID}}, "does not use"),
        *[(sweep, {"grid": GRID, "workers": count}, "at most 1024") for count in (10**9, 0, 1.5, "2")],
        (sweep, {"grid": {"size": {"low": 0, "high": 10**400}}}, "within 1e"),
        (sweep, {"grid": GRID | {"params.size": [2]}}, "not both"),
        (sweep, {"grid": GRID, "sweep": {"objective": "win_rate"}}, "does not use"),
        (optimise, {"sweep": {"search": {"size": {"low": 0, "high": 1, "step": 1e-320}}}}, "steps"),
        (optimise, {"sweep": {"grid": GRID, "trials": 5}}, "only a `search`"),
        (optimise, {"sweep": {"grid": GRID}, "walk_forward": {"folds": 2}}, "does not use"),
    ],
)
def test_a_study_refuses(fortnight, call, keywords, message):
    with pytest.raises(InputError, match=message):
        call(Never, {"EURUSD": fortnight}, **keywords)


def test_so_do_the_other_calls(fortnight):
    with pytest.raises(InputError, match=r"envs: .* 65536"):
        make_env({"EURUSD": fortnight}, envs=10**9)
    with pytest.raises(InputError, match="edge_bars"):
        simulate_bars(edge_bars=10**30)
    with pytest.raises(InputError, match="does not use"):
        compare("any.yaml", changes=["walk_forward.folds=2"])
