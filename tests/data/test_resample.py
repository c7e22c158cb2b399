import pytest

from backtest.data.clock import DAY, MINUTE
from backtest.data.resample import resample


def test_a_coarser_bar_holds_its_finer_ones(bars):
    five, first = resample(bars, 5 * MINUTE, "fx"), bars[:5]
    expected = [
        first.open.iloc[0],
        first.high.max(),
        first.low.min(),
        first.close.iloc[-1],
        first.volume.sum(),
    ]
    assert five.iloc[0].tolist() == expected
    assert five.index.equals(bars.index[::5])


@pytest.mark.parametrize(("calendar", "hours"), [("fx", [22] * 5 + [21] * 5), ("crypto", [0] * 11)])
def test_fx_days_end_at_five_in_new_york_and_weekends_get_no_bar(calendar, hours, fortnight):
    assert resample(fortnight, DAY, calendar).index.hour.tolist() == hours
