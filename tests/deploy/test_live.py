import json

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Live, run, train
from backtest.api.run import Backtest, load_job_bars, make_job
from backtest.broker.statement import Line
from backtest.engine.drive import drive
from tests.deploy.test_export import write_run_file
from tests.learning.small import DUET, Mine, market, trending

START = "2024-03-07 00:00"
SECTIONS = {"test": {"start": START}, "costs": {"spread": 2}}
PAST, COMING = trending(4).loc[:START].iloc[:-1], trending(4).loc[START:].iloc[:50]


def test_a_forecaster_fed_bar_by_bar_decides_as_its_backtest_did():
    strategy, sections = (
        Mine(epochs=1, window=8, hold=1, threshold=0),
        SECTIONS | {"data": {"timeframe": "M5"}},
    )
    trades = run(strategy, market(4), **sections).trades
    live = Live(strategy, {"SYNTH": PAST}, **sections)
    answers = [live.feed(bar) for _, bar in COMING.iterrows()]
    assert [answer is not None for answer in answers] == [False, False, False, False, True] * 10
    entries = {
        pd.Timestamp(one["time"]) + pd.Timedelta(minutes=5): one["decision"]["entries"]
        for one in answers
        if one and one["decision"]["entries"]
    }
    assert len(entries) > 3
    assert entries == {
        trade.entry_time: 1 if trade.side == "long" else -1
        for trade in trades.head(len(entries)).itertuples()
    }
    with pytest.raises(InputError, match="must follow"):
        live.feed(COMING.iloc[3])


def test_so_does_duet_on_its_paper_account_or_on_the_one_given():
    strategy, job = make_job("duet", SECTIONS | {"params": DUET})
    backtest = Backtest(job, strategy, load_job_bars(job, market(4)))
    decisions = backtest.fit(strategy).traders[0].decisions(backtest.testing, backtest.runtime)
    drive([decisions], backtest.testing)
    expected, statements = decisions.deciders[0].decisions[:50, :3], decisions.deciders[0].statements[:50]
    assert statements[:, [Line.LONG_LOTS, Line.SHORT_LOTS]].any()
    given = [{line.name.lower(): float(row[line]) for line in Line if line < Line.DAY} for row in statements]
    for accounts in ([None] * 50, given):
        live = Live(strategy, {"SYNTH": PAST}, **SECTIONS)
        answers = [live.feed(COMING.iloc[row : row + 1], account) for row, account in enumerate(accounts)]
        assert np.allclose([list(answer["decision"].values()) for answer in answers], expected, rtol=1e-4)


def test_predict_needs_only_recent_bars_and_reads_the_account(command):
    write_run_file("duet", DUET)
    trending(5).iloc[-400:].to_parquet("recent.parquet")
    status, _, errors = command("predict", "job.yaml", "--data", "recent.parquet")
    assert (status, "holds no model" in errors) == (2, True)
    command("train", "job.yaml")
    flat, whole, long, short = (
        json.loads(command("predict", "job.yaml", *options)[1])
        for options in (
            ["--data", "recent.parquet"],
            [],
            ["--account", "{long_lots: 0.08}"],
            ["--account", '{"short_lots": 0.08}'],
        )
    )
    assert pd.Timestamp(flat["time"]) == trending(5).index[-1]
    assert flat["decision"] == pytest.approx(whole["decision"], rel=1e-4)
    assert long["decision"] != short["decision"]
    for wrong in "{lots: 1}", "{balance: 1.0e+300}", "{short_lots: -0.1}":
        assert command("predict", "job.yaml", "--account", wrong)[0] == 2


def test_a_later_model_of_a_shorter_period_does_not_displace_the_whole_one():
    strategy = Mine(epochs=1, window=8)
    train(strategy, {"SYNTH": PAST})
    whole = Live(strategy, {"SYNTH": PAST}).feed(COMING.iloc[0])["model"]
    for part in (PAST.iloc[:-500], PAST.iloc[500:]):  # as the folds of a walk-forward
        train(strategy, {"SYNTH": part})
    assert Live(strategy, {"SYNTH": PAST}).feed(COMING.iloc[0])["model"] == whole


@pytest.fixture
def eager():
    """Makes a `Live` that wants a position at every bar, under these rules."""

    def make(**rules):
        sections = SECTIONS | {
            "rules": rules,
            "params": {"epochs": 1, "window": 8, "threshold": 0, "lots": 5},
        }
        return run(Mine, market(4), **sections), Live(Mine, {"SYNTH": PAST}, **sections)

    return make


@pytest.mark.parametrize(
    ("rules", "name"),
    [
        ({"flat": "00:20 - 00:30"}, "flat_window"),
        ({"daily_loss": 15}, "loss_limit"),
        ({"max_spread": 1}, "spread_too_wide"),
    ],
)
def test_it_wants_nothing_where_the_backtests_rules_refuse(eager, rules, name):
    backtest, live = eager(**rules)
    answers = [live.feed(bar) for _, bar in COMING.iloc[:40].iterrows()]
    ruled = [pd.Timestamp(one["time"]) + pd.Timedelta(minutes=1) for one in answers if one["rule"] == name]
    refused = backtest.orders.query("status == @name")["time"]
    assert ruled == refused[refused <= COMING.index[40]].tolist() != []
    assert all(bool(one["decision"]["entries"]) != bool(one["rule"]) for one in answers)


def test_a_loss_limit_is_judged_on_the_account_given_and_holds_for_the_day(eager):
    live = eager(daily_loss="5%")[1]
    accounts = [{"balance": 9000, "long_profit": profit} for profit in (0, -499, -500, 0)]
    rules = [live.feed(COMING.iloc[row], account)["rule"] for row, account in enumerate(accounts)]
    assert rules == [None, None, "loss_limit", "loss_limit"]


def test_bars_on_a_servers_clock_are_refused_and_a_forming_one_is_left_out(eager, monkeypatch):
    live = eager()[1]
    monkeypatch.setattr("backtest.deploy.live.now", lambda: COMING.index[2].value // 1000 + 30_000_000)
    with pytest.raises(InputError, match=r"in the future.*data.timezone"):
        live.feed(COMING.iloc[:1].shift(freq="2h"))
    assert pd.Timestamp(live.feed(COMING.iloc[:3])["time"]) == COMING.index[1]
    assert live.feed(COMING.iloc[2]) is None
    with pytest.raises(InputError, match="in the future"):
        Live(Mine(epochs=1, window=8), market(4))


def test_it_goes_by_all_the_history_or_by_a_warm_up_that_is_checked():
    class SinceEver(Mine):
        def features(self, bars):
            return {"level": bars.close / bars.close.expanding().mean()}

    def outputs(strategy, history=PAST, **more):
        return Live(strategy, {"SYNTH": history}, **SECTIONS, **more).feed(COMING.iloc[0])["outputs"][0]

    for strategy in (long := SinceEver(epochs=1, window=8), short := Mine(epochs=1, window=8)):
        backtest = run(strategy, market(4), **SECTIONS).predictions["output_0"].iloc[0]
        assert outputs(strategy) == pytest.approx(backtest, abs=1e-5)
    assert outputs(short, warm_up=50) == pytest.approx(backtest, abs=1e-5)
    with pytest.raises(InputError, match="2,000 bars are too few"):
        outputs(long, warm_up=2000)
    with pytest.raises(InputError, match="needs 50 M1 bars, and the history has 40"):
        outputs(short, PAST.iloc[-40:], warm_up=50)
