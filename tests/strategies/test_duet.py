from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch

from backtest import InputError, run, train
from backtest.api.run import Backtest, load_job_bars, make_job
from backtest.broker.statement import Line
from backtest.engine.drive import drive
from backtest.learning.actor.account_features import account_features
from backtest.learning.actor.imitation import roll_out
from backtest.learning.actor.order_rule import ArticleRule, ConvictionRule, probabilities
from backtest.learning.neural.stepping import Statement
from backtest.learning.neural.windows import Windows
from backtest.strategies.duet import Duet
from benchmarks.literal_duet import make_literal
from tests.learning.small import AMCT, DUET, market, trending


def trained(params, bars, **sections):
    strategy, job = make_job(Duet(**params), sections)
    backtest = Backtest(job, strategy, load_job_bars(job, bars))
    (trader,) = backtest.fit(strategy).traders
    return trader, backtest


def stepped(trader, backtest):
    decisions = trader.decisions(backtest.testing, backtest.runtime)
    return drive([decisions], backtest.testing), decisions.deciders[0]


def test_the_fast_path_equals_the_literal_network_stepped_bar_by_bar(capsys):
    params = DUET | {"preset": "article", "window": 120, "epoch_size": 256}
    duet, backtest = trained(params, market(2), test={"start": "2024-03-05 21:30"}, costs={"spread": 1})
    duet.trained.metadata.learned["rule"]["threshold"] = 0.0  # so that the account is never idle
    (ledger, steps), (features, rows) = stepped(duet, backtest), duet.latest.inputs
    assert len(ledger.trades) and "steps in torch" not in capsys.readouterr().err

    network, windows, actions = (
        make_literal(deepcopy(duet.trained.model.network)),
        Windows(features, 120, torch.device("cpu")),
        [],
    )
    scanned, acted = torch.zeros(1, network.scan_size), torch.zeros(1, network.act_size)
    with torch.no_grad():
        for step in range(len(rows)):
            latent, scanned = network.scan(network.encode(windows[rows[step : step + 1]])[None], scanned)
            account = Statement.of(torch.tensor(steps.statements[step]))
            seen = account_features(account, 0.1, duet.trained.metadata.constants["money_unit"], 10_000)
            logits, acted = network.act(latent, seen[None, None], acted)
            actions.append(probabilities(logits[0, 0]).numpy())
    assert np.abs(steps.decisions[:, 3:] - actions).max() < 1e-4


def test_training_reads_the_account_that_the_policy_itself_made():
    duet, backtest = trained(DUET, market(4), test={"start": "2024-03-07"})
    stage, (_, steps) = backtest.testing, stepped(duet, backtest)
    rows, latents = duet.latest.rows[None, :200], torch.tensor(duet.latest.outputs[None, :200])
    atr = duet.rule.extras(stage, np.arange(len(stage.bars["SYNTH"])))[0][:, 0]
    (episodes,) = roll_out(duet.rule.actor, stage, "SYNTH", atr, rows, latents, np.random.default_rng(0))
    rolled, tested = episodes.statements[0].numpy(), steps.statements[:200]
    assert tested[:, Line.LONG_PROFIT].any()
    assert np.array_equal(rolled[:, Line.LONG_LOTS :], tested[:, Line.LONG_LOTS :])
    assert np.ptp((rolled - tested)[:, : Line.LONG_LOTS]) < 0.01  # it starts ahead or behind


@pytest.mark.parametrize("model", ["duet", "amct"])
def test_size_follows_the_account_and_trades_do_not_depend_on_where_memories_began(model):
    params = (DUET if model == "duet" else AMCT) | {"sequence_epochs": 2, "sequence_epoch_size": 3000}
    periods = {"train": {"end": "2024-03-12"}, "test": {"start": "2024-03-12"}}
    train(model, market(), params=params, version="v1", **periods)

    def positions(**sections):
        return run(model, market(), params=params, version="v1", **periods | sections).positions

    whole, later = positions(), positions(test={"start": "2024-03-12 00:07"})
    same = ["side", "entry_time", "exit_time"]
    assert len(whole) > 30
    assert (
        whole[same].tail(len(whole) - 3).values.tolist() == later[same].tail(len(whole) - 3).values.tolist()
    )
    behind, ahead = (positions(account={"deposit": deposit})["lots"][:10] for deposit in (8000, 11_000))
    assert behind.max() <= 0.05
    assert ahead.min() >= 0.09


def test_the_articles_own_rule_runs_and_counts_its_vetoes():
    result = run("duet", market(4), params=DUET | {"rule": "literal"})
    wishes = result.description["diagnostics"]["SYNTH"]["wishes"]
    assert wishes["wanted"] + wishes["veto"] + wishes["too_small"] == wishes["bars"]
    assert min(wishes.values()) >= 0


def test_it_runs_without_volume_on_two_symbols_and_repeats_exactly():
    bars = {"SYNTH": trending(4).assign(volume=0.0), "EURUSD": trending(4).iloc[30:]}
    first, second = (run("duet", bars, params=DUET) for _ in range(2))
    pd.testing.assert_frame_equal(first.deals, second.deals)
    assert second.description["models"]["EURUSD"]["reused"]
    assert first.description["models"]["SYNTH"]["validation"]["rules_tried"] >= 5
    assert [len(mask) for mask in first.description["diagnostics"]["SYNTH"]["mask"]] == [45, 135]


def test_real_bars_with_no_volume_are_traded(real_bars):
    result = run(
        "duet",
        {"EURUSD": real_bars("EURUSD").loc["2024-12-16":"2025-01-03"]},
        params=DUET,
        test={"start": "2025-01-01"},
    )
    assert result.description["models"]["EURUSD"]["validation"]["trades"] > 0


def decide(rule, lean=0.5, buy=(0.5, 0.2, 0.1), sell=(0.1, 0.9, 0.9), held=0.0):
    account = Statement.of(torch.zeros(12))._replace(spread=torch.tensor(10.0), long_lots=torch.tensor(held))
    return pytest.approx(rule(torch.tensor([lean, *buy, *sell]), torch.tensor(15.0), account).tolist())


def test_the_literal_order_rule():
    rule = ArticleRule(max_lots=1, max_points=1000, min_lots=0.01, stops_level=0)
    assert decide(rule) == [0.4, 100, 200]
    assert decide(rule, lean=-0.5, buy=(0.1, 0.9, 0.9), sell=(0.5, 0.2, 0.1)) == [-0.4, 100, 200]
    assert decide(rule, lean=-0.1) == [0, 100, 200]  # the direction model's veto
    assert decide(rule, buy=(0.5, 0.022, 0.1)) == [0, 100, 22]  # a target within twice the spread
    assert decide(rule, buy=(0.105, 0.2, 0.1)) == [0, 100, 200]  # under the minimum lot


def test_the_rule_of_format_1_floors_its_stops_and_resizes_only_beyond_a_band():
    rule = ArticleRule(1, 1000, 0.01, 0, floor=8, entry=0.3, band=0.25)
    assert decide(rule, buy=(0.5, 0.022, 0.01)) == [0.4, 120, 120]
    assert decide(rule, held=0.5) == [0.5, 120, 200]
    assert decide(rule, held=0.9) == [0.4, 120, 200]
    assert decide(rule, lean=0.1) == [0, 120, 200]
    assert decide(rule, lean=0.1, held=0.3) == [0.3, 120, 200]


def test_the_side_comes_from_the_direction_model_alone():
    """At an ATR of 15 and a cost of 20, the conviction is three times the lean."""
    rule = ConvictionRule(1, 1000, 0.01, 0, usual_move=4, fees=10, threshold=0.6, exit=0.5, floor=4)
    sizes = {"buy": (0.475, 0.2, 0.01), "sell": (0.99, 0.01, 0.3)}
    assert decide(rule, lean=0.3, **sizes) == [0.5, 60, 200]
    assert decide(rule, lean=-0.3, **sizes) == [-1, 300, 60]
    assert decide(rule, lean=0.1, **sizes) == [0, 300, 60]
    assert decide(rule, lean=-0.05, held=0.7, **sizes) == [0.7, 60, 200]
    assert decide(rule, lean=-0.05, held=0.9, **sizes) == [0.5, 60, 200]
    assert decide(rule, lean=-0.15, held=0.7, **sizes) == [0, 300, 60]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"window": 100}, "multiple of 15"),
        ({"preset": "artcle"}, "'article'"),
        ({"experts": 2}, "top_experts"),
        ({"hold": 3}, "unknown key"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(InputError, match=message):
        Duet(**params)


def test_a_users_preset(workspace):
    (workspace / "nets").mkdir()
    (workspace / "nets/presets.yaml").write_text("duet:\n  wide: {hidden: 900, heads: 2}")
    duet = Duet(preset="wide", heads=8)
    assert (duet.hidden, duet.heads, duet.experts) == (900, 8, 16)
