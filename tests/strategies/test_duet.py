from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch

from backtest import InputError, run
from backtest.api.run import Backtest, load_job_bars, make_job
from backtest.learning import actor
from backtest.learning.account_features import account_features
from backtest.learning.closed_loop import Statement, trade_in_steps
from backtest.learning.order_rule import OrderRule, probabilities
from backtest.learning.windows import Windows
from backtest.strategies.duet import Duet
from benchmarks.literal_duet import make_literal
from tests.learning.small import DUET, market, trending


def trained(params, bars, **sections):
    strategy, job = make_job(Duet(**params), sections)
    backtest = Backtest(job, strategy, load_job_bars(job, bars))
    (symbol, own), *_ = strategy._copies(list(bars)).items()
    own._train(backtest.training, symbol, backtest.runtime)
    return own, backtest


def test_the_fast_path_equals_the_literal_network_stepped_bar_by_bar():
    params = DUET | {"preset": "article", "window": 120, "epoch_size": 256}
    duet, backtest = trained(params, market(2), test={"start": "2024-03-05 21:30"}, costs={"spread": 1})
    player = duet._player(backtest.testing, backtest.runtime)
    assert player._stepper.tape
    ledger = trade_in_steps(backtest.testing, [player])
    steps, (features, rows) = player.steps, duet._scaled
    assert len(ledger.trades)
    assert steps.resets.sum() > 3

    network, windows, actions = (
        make_literal(deepcopy(duet._network)),
        Windows(features, 120, torch.device("cpu")),
        [],
    )
    with torch.no_grad():
        for step in range(len(rows)):
            if steps.resets[step]:
                scanned, acted = torch.zeros(1, network.scan_size), torch.zeros(1, network.act_size)
            latent, scanned = network.scan(network.encode(windows[rows[step : step + 1]])[None], scanned)
            seen = account_features(
                Statement.of(torch.tensor(steps.statements[step])), duet.lots, duet._constants["money_unit"]
            )
            logits, acted = network.act(latent, seen[None, None], acted)
            actions.append(probabilities(logits[0, 0]).numpy())
    assert np.abs(steps.decisions[:, 3:] - actions).max() < 1e-4


def test_training_and_testing_read_the_same_account(monkeypatch):
    duet, backtest = trained(DUET, market(4), test={"start": "2024-03-07"})
    stage, runtime = backtest.testing, backtest.runtime
    player = duet._player(stage, runtime)
    trade_in_steps(stage, [player])
    windows = Windows(duet._card.scaler(duet._table(stage, runtime).values), duet.window, duet._device)
    (episodes,) = duet._roll_out(stage, windows, np.array([stage.first_row("SYNTH")]))
    assert np.array_equal(episodes.statements[0], player.steps.statements[: duet.sequence])

    # And the teacher's labels do not reach it.
    monkeypatch.setattr(actor, "teacher_labels", None)
    assert torch.equal(duet._roll_out(stage, windows, episodes.rows[:, 0])[0].statements, episodes.statements)


def test_it_runs_without_volume_on_two_symbols_and_repeats_exactly():
    bars = {"SYNTH": trending(4).assign(volume=0.0), "EURUSD": trending(4).iloc[30:]}
    first, second = (run("duet", bars, params=DUET) for _ in range(2))
    pd.testing.assert_frame_equal(first.deals, second.deals)
    assert second.description["models"]["EURUSD"]["reused"]
    assert first.description["models"]["SYNTH"]["validation"]["rules_tried"] > 5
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
    rule = OrderRule(max_lots=1, max_points=1000, min_lots=0.01, stops_level=0)
    assert decide(rule) == [0.4, 100, 200]
    assert decide(rule, lean=-0.5, buy=(0.1, 0.9, 0.9), sell=(0.5, 0.2, 0.1)) == [-0.4, 100, 200]
    assert decide(rule, lean=-0.1) == [0, 100, 200]  # the direction model's veto
    assert decide(rule, buy=(0.5, 0.022, 0.1)) == [0, 100, 22]  # a target within twice the spread
    assert decide(rule, buy=(0.105, 0.2, 0.1)) == [0, 100, 200]  # under the minimum lot


def test_the_steadied_rule_floors_its_stops_and_resizes_only_beyond_a_band():
    rule = OrderRule(1, 1000, 0.01, 0, floor=8, entry=0.3, band=0.25)
    assert decide(rule, buy=(0.5, 0.022, 0.01)) == [0.4, 120, 120]
    assert decide(rule, held=0.5) == [0.5, 120, 200]
    assert decide(rule, held=0.9) == [0.4, 120, 200]
    assert decide(rule, lean=0.1) == [0, 120, 200]
    assert decide(rule, lean=0.1, held=0.3) == [0.3, 120, 200]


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
