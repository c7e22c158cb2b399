"""Faults in bars that a run can do without."""

import re

import pandas as pd
import pytest

from backtest import InputError, load_bars, run
from tests.data.holder import Hold
from tests.scenes import FREE, candles

DAYS = pd.bdate_range("2020-01-06", "2020-06-30")
SOUND = candles(*(50 + row / 100 for row in range(len(DAYS))), times=list(DAYS))
FAULTS = {
    "negative": lambda bars: bars.mask(pd.Series(DAYS.isin(DAYS[75:77]), bars.index), -bars, axis=0),
    "wild": lambda bars: bars.mask(pd.Series(DAYS[75] == DAYS, bars.index), 100 * bars, axis=0),
    "twice": lambda bars: pd.concat([bars, bars.iloc[[75]] + 1]),
    "split": lambda bars: pd.concat([bars.iloc[:75], bars.iloc[75:] / 4]),
}


def profit(bars, in_a_file, data=(), **periods):
    bars.to_csv("oil.csv")
    data = {"symbols": ["USOIL"], **dict(data)} | ({"path": "oil.csv"} if in_a_file else {})
    return run(Hold, None if in_a_file else {"USOIL": bars}, data=data, costs=FREE, **periods).metrics[
        "net_profit"
    ]


@pytest.mark.parametrize("in_a_file", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_after_the_periods_does_not_refuse_the_run(fault, in_a_file):
    bars, test = FAULTS[fault](SOUND), {"end": "2020-04-20"}
    assert profit(bars, in_a_file, test=test) == profit(SOUND, in_a_file, test=test) == 730
    for periods in ({"test": {"end": "2020-04-21"}}, {"test": test, "train": {"start": "2020-04-20"}}):
        with pytest.raises(InputError, match="2020-04-20"):
            profit(bars, in_a_file, **periods)


@pytest.mark.parametrize("in_a_file", [True, False])
@pytest.mark.parametrize("fault", ["negative", "wild", "twice"])
def test_a_run_that_needs_damaged_bars_is_told_which_to_leave_out(fault, in_a_file):
    with pytest.raises(InputError) as refusal:
        profit(bars := FAULTS[fault](SOUND), in_a_file)
    dates = re.search(r"set `leave_out` to (\S+)", str(refusal.value))[1]
    for given in (dates, {"usoil": dates.split(",")}):
        assert profit(bars, in_a_file, {"leave_out": given}) == profit(SOUND, in_a_file)


def test_a_span_may_lack_an_end(command):
    FAULTS["negative"](SOUND).to_csv("oil.csv")
    assert load_bars("oil.csv", leave_out="..2020-04-21").index[0] == pd.Timestamp("2020-04-22", tz="UTC")
    command("data", "import", "oil.csv", "--symbol", "USOIL", "--leave-out", "2020-04-20..")
    assert len(load_bars("USOIL")) == 75
    for wrong in ("April", "2020-04-21..2020-04-20"):
        with pytest.raises(InputError, match="leave_out: should be dates"):
            load_bars("oil.csv", leave_out=wrong)
