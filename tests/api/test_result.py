import numpy as np
import pytest
from matplotlib.figure import Figure

from backtest import InputError, run
from tests.reports.runs import CoinFlip
from tests.scenes import FREE, candles, play


@pytest.fixture
def result(fortnight):
    return run(CoinFlip, {"EURUSD": fortnight}, costs=FREE)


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
    result = play(
        candles(100, 100, 50, 50, step="1D"),
        lambda ctx: ctx.buy(100),
        account={"deposit": 1000},
        data={"real_steps": "all"},
    )
    np.testing.assert_equal(result.daily["return"].to_numpy(), [0, 0, -5, np.nan])
    with pytest.raises(InputError, match="at least 5 days"):
        result.tear_sheet("sheet.html")
