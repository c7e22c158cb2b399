"""The sections that are given beside a strategy: each is used, or refused."""

from pathlib import Path

import pytest

from backtest import InputError, Live, make_env, run, simulate_bars, train

BARS = {"SYNTH": simulate_bars(end="2024-01-03")}


@pytest.mark.parametrize("call", [run, train, Live])
@pytest.mark.parametrize("section", ["sweep", "walk_forward"])
def test_as_a_keyword(call, section):
    with pytest.raises(InputError, match=f"{section}: `{call.__name__}` does not use"):
        call("recurrent", BARS, **{section: {}})


@pytest.mark.parametrize(
    "given", [{"params": {"window": 3}}, {"version": "v1"}, {"warm_up": 5}, {"sweep": {}}]
)
def test_in_an_environment(given):
    with pytest.raises(InputError, match="`make_env` does not use"):
        make_env(BARS, **given)


@pytest.mark.parametrize("verb", ["run", "train", "predict", "export", "sweep", "challenge"])
def test_on_the_command_line(command, verb):
    Path("job.yaml").write_text("strategy: recurrent\ndata: {symbols: [SYNTH]}\n")
    status, _, error = command(verb, "job.yaml", "--set", "seed=1", "walk_forward.folds=3")
    assert status == 2 and f"walk_forward: `{verb}` does not use" in error


def test_a_commission_in_percent_may_have_its_sign():
    Path("orders.csv").write_text("Entry Time,Item,Side,Lots\n2024-01-02 10:00,SYNTH,buy,1\n")
    signed, plain = (
        run("replay", BARS, params={"orders": "orders.csv"}, costs={"commission_percent": one}).trades
        for one in ("0.1%", 0.1)
    )
    assert len(plain) == 1 and signed.equals(plain)
