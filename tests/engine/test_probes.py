"""The check's other futures look like markets, so ordinary code runs on them, and its leaks still show."""

import numpy as np
import pandas as pd
import pytest
import talib
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

from backtest import EstimatorStrategy, Signals, Strategy
from tests.engine.test_lookahead import as_returned, as_signals, refused

STOCKS = {"instruments": {"*": {"like": "stock"}}, "account": {"deposit": 1e6}}


@pytest.fixture(scope="module")
def stocks():
    random, days, bars = np.random.default_rng(3), pd.bdate_range("2015-01-05", periods=260, tz="UTC"), {}
    for name in "ABCDEFGH":
        path = (500 * np.exp(random.normal(0, 0.01, (len(days), 4)).cumsum())).reshape(-1, 4).round(2)
        prices = {"open": path[:, 0], "high": path.max(1), "low": path.min(1), "close": path[:, 3]}
        bars[f"ST{name}"] = pd.DataFrame(prices | {"volume": random.uniform(1e5, 1e6, len(days))}, days)
    return bars


def every_month(choose, ahead=0):
    class Monthly(Strategy):
        def weights(self, panel):
            assert (panel.high >= np.maximum(panel.open, panel.close)).all(axis=None)
            assert ((panel.low <= np.minimum(panel.open, panel.close)) & (panel.low > 0)).all(axis=None)
            assert (panel.volume > 0).all(axis=None)
            table = pd.DataFrame(np.nan, panel.index, panel.symbols)
            for row in range(41, len(table) - ahead, 21):
                rows = slice(row + ahead - 39, row + ahead + 1)
                view = np.asarray(choose(panel.close.pct_change().iloc[rows], panel.volume.iloc[rows]), float)
                assert np.isfinite(view).all()
                table.iloc[row] = view / np.abs(view).sum()
            return table

    return Monthly


VIEWS = {
    "quantiles": lambda moves, volume: pd.qcut(moves.iloc[-5:].sum(), 4, labels=False) - 1.5,
    "quantiles of volume": lambda moves, volume: pd.qcut(volume.iloc[-1], 4, labels=False) - 1.5,
    "a solved covariance": lambda moves, volume: np.linalg.solve(moves.cov(), moves.mean()),
    "Cholesky": lambda moves, volume: 1 / np.diag(np.linalg.cholesky(moves.corr())),
    "components": lambda moves, volume: PCA(2).fit(moves / moves.std()).components_[1],
    "scores of volume": lambda moves, volume: (volume.iloc[-1] - volume.mean()) / volume.std(),
}


@pytest.mark.parametrize("name", VIEWS)
def test_cross_sections_run_on_every_probe(stocks, name):
    note = (faults := []).append

    def choose(moves, volume):
        try:
            return VIEWS[name](moves, volume)
        except Exception as error:
            note(error)
            raise

    assert not refused(every_month(choose), stocks, **STOCKS) and not faults
    assert refused(every_month(choose, ahead=1), stocks, **STOCKS)


LEAKS = {
    "a bar's body": lambda panel: (panel.close / panel.open).shift(-1),
    "a bar's range": lambda panel: (panel.high / panel.low).shift(-1),
    "a gap": lambda panel: panel.open.shift(-1) / panel.close,
    "a later move": lambda panel: panel.close.pct_change().shift(-3),
    "survivors": lambda panel: panel.close.pct_change(5).where(panel.close.shift(-30).notna()),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_ranking_by_what_comes_later_is_refused(stocks, name):
    class Ranked(Strategy):
        def weights(self, panel):
            return (LEAKS[name](panel).rank(axis=1) > 4) / 4

    assert refused(Ranked, stocks | {"STA": stocks["STA"].iloc[:200]}, **STOCKS)


def by_blocks(measure):
    """Of the hundred bars up to every hundredth."""

    def rule(bars):
        ends = range(100, len(bars), 100)
        found = [measure(bars.iloc[end - 99 : end + 1]) for end in ends]
        return pd.Series(found, bars.index[ends], float).reindex(bars.index).ffill() > 0

    return rule


def as_features(rule):
    class Learner(EstimatorStrategy):
        def estimator(self):
            return Ridge()

        def features(self, bars):
            return {"rule": rule(bars) * 1.0, "move": bars.close.pct_change()}

    return Learner


RULES = {
    "terciles of volume": by_blocks(lambda bars: pd.qcut(bars.volume, 3, labels=False).iloc[-1] - 1),
    "a regression": by_blocks(lambda bars: np.linalg.inv(np.cov(np.log(bars.volume + 1), bars.close))[0, 1]),
    "money flow": lambda bars: talib.MFI(bars.high, bars.low, bars.close, bars.volume) > 50,
}


@pytest.mark.parametrize("form", [as_signals, as_returned, as_features])
@pytest.mark.parametrize("name", RULES)
def test_statistics_of_volume_run(fortnight, name, form):
    assert not refused(form(RULES[name]), fortnight.iloc[:1500])


@pytest.mark.parametrize("shift", [0, -1])
def test_code_that_takes_only_prices_like_the_real_ones_is_checked_on_such(fortnight, shift):
    known = frozenset(fortnight.close) | frozenset(fortnight.open)

    class Guarded(Strategy):
        def signals(self, bars):
            assert known.issuperset(bars.close)
            return Signals(lots=0.1 * (bars.close.shift(shift) > bars.close.shift(shift + 1)))

    assert refused(Guarded, fortnight.iloc[:3000]) == bool(shift)
