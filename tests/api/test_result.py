from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matplotlib.figure import Figure

from backtest import InputError, run, simulate_bars
from backtest.api.variants import record_variants, variants_tried
from tests.reports.runs import CoinFlip
from tests.scenes import FREE, candles, play


@pytest.fixture
def result(fortnight):
    return run(CoinFlip, {"EURUSD": fortnight}, costs=FREE)


def outcomes(numbers):
    return [{"trades": 5, "net_profit": number, "sharpe": number % 9 - 4} for number in numbers]


def test_a_notebook_shows_a_table_with_the_name_as_text(fortnight):
    result = run(type("<b>$x", (CoinFlip,), {}), {"EURUSD": fortnight})
    table = result._repr_html_()
    assert "&lt;b&gt;$x on EURUSD M1" in table
    assert f">{result.metrics['win_rate']:.1%}</td>" in table


def test_plot_gives_a_figure_of_the_equity(result):
    figure = result.plot()
    assert isinstance(figure, Figure)
    assert figure.axes[0].lines[1].get_ydata().max() == result.equity["equity"].max()
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_days_end_at_the_rollover_and_are_those_behind_the_sharpe_ratio(result):
    daily = result.daily
    assert [f"{day:%a}" for day in daily.index] == ["Mon", "Tue", "Wed", "Thu", "Fri"] * 2
    assert daily["equity"].iloc[0] == result.equity["equity"]["2024-03-04 21:59"]
    assert result.metrics["sharpe"] == pytest.approx(
        daily["return"].mean() / daily["return"].std() * 260**0.5
    )


def test_a_blown_account_has_no_more_returns():
    result = play(candles(100, 100, 50, 50, step="1D"), lambda ctx: ctx.buy(100), account={"deposit": 1000})
    np.testing.assert_equal(result.daily["return"].to_numpy(), [0, 0, -5, np.nan])
    with pytest.raises(InputError, match="at least 5 days"):
        result.tear_sheet("sheet.html")


def test_a_run_from_python_writes_nothing(result, workspace):
    assert result.luck()["variants"] == 1
    assert list(workspace.iterdir()) == []


def test_variants_deflate_the_sharpe_ratio_of_their_own_period_alone(result, fortnight):
    alone = result.luck()
    record_variants(result._testing, outcomes(range(50)) * 2 + [result.metrics])
    luck = result.luck()
    assert luck["variants"] == 51
    assert luck["deflated_sharpe"] < luck["probabilistic_sharpe"] == alone["deflated_sharpe"]
    assert run(CoinFlip, {"EURUSD": fortnight}, test={"end": "2024-03-12"}).luck()["variants"] == 1
    assert run(CoinFlip, {"GBPUSD": fortnight}).luck()["variants"] == 1


def test_each_simulated_market_has_its_own_variants():
    first, second = (
        run(CoinFlip, {"SYNTH": simulate_bars(start="2024-03-04", end="2024-03-06", seed=seed)})
        for seed in (0, 1)
    )
    record_variants(first._testing, outcomes(range(5)))
    assert (first.luck()["variants"], second.luck()["variants"]) == (6, 1)


def test_variants_survive_writers_at_once_and_a_torn_line(result, workspace):
    record_variants(result._testing, [])
    next(workspace.glob("reports/.variants/*.txt")).write_text("\n7 12.50 1.2")
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(record_variants, [result._testing] * 8, [outcomes(range(at, 800, 8)) for at in range(8)])
        )
    assert len(variants_tried(result._testing, result.metrics)) == 801


def test_a_workspace_that_takes_no_record_loses_no_run(result, workspace):
    (workspace / "reports").write_text("mine")
    assert (result.save("elsewhere") / "run.json").exists()
