"""A strategy of each kind, whose parameters choose what it looks at and which order rules it uses."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from backtest import EstimatorStrategy, Labels, Signals, Strategy
from tests.laws.markets import SYMBOLS

VIEWS = ("cross", "long", "ever", "count", "other", "slower")
EXITS = ("sl", "tp", "trail", "max_bars", "take", "break_even", "tag")
SIZES = ("lots", "steps", "sparse", "entries", "risk")
MOVES = ("market", "risk", "by_equity", "target", "limit", "stop", "stop_limit", "oco", "legs", "elsewhere")
MOVES += ("partial", "modify", "cancel", "off_the_peak", "follow")
PICKS = ("rank", "follow", "calm", "equal", "sparse", "long")


class Viewing(Strategy):
    view: str = "cross"
    back: int = 3
    partner: str | None = None  # another symbol of the market
    slower: str = "D1"  # a longer timeframe
    exits: tuple[str, ...] = ()

    def opinion(self, bars):
        """Up, down or none, at each bar."""
        close = bars.close
        side = np.sign(close - close.rolling(self.back + 1).mean())
        if self.view == "long":  # rising above the mean of a long history, and falling below it
            side *= np.where(close > close.rolling(3000).mean(), 1, -1)
        elif self.view == "ever":
            side *= np.where(close > close.expanding().mean(), 1, -1)
        elif self.view == "count":
            side *= np.arange(len(bars)) % (self.back + 1) > 0
        elif self.view == "other":
            side = self.other(bars, self.partner, then=lambda other: np.sign(other.close.diff()))
        elif self.view == "slower":
            side *= np.where(close > self.other(bars, timeframe=self.slower).close, 1, -1)
        return side.fillna(0)

    def distance(self, bars):
        """In points: a few bars' range, and more than the spread."""
        usual = bars.close.diff().abs().rolling(5, min_periods=1).mean().fillna(0)
        return ((2 * usual + 3e-4 * bars.close) / self.point).round()

    def exit_rules(self, distance):
        rules = {
            "sl": {"sl_points": distance},
            "tp": {"tp_points": 2 * distance},
            "trail": {"trail_points": 2 * distance},
            "max_bars": {"max_bars": 4},
            "take": {"take": [(distance, 0.5)]},
            "break_even": {"break_even": distance},
            "tag": {"tag": "mine"},
        }
        return {key: value for name in self.exits for key, value in rules[name].items()}

    def lots_of(self, symbol=None):
        return SYMBOLS[symbol or self.symbol].lots


class Columns(Viewing):
    size: str = "lots"

    def signals(self, bars):
        side, distance, lots = self.opinion(bars), self.distance(bars), self.lots_of()
        sizes = {
            "lots": {"lots": side * lots},
            "steps": {"lots": side.rolling(3).sum() * lots / 2},
            "sparse": {"lots": (side * lots).where(side.rolling(3).sum().abs() == 3)},
            "entries": {"entries": side, "lots": lots},
            "risk": {"entries": side, "risk": 0.002, "sl_points": distance},
        }
        return Signals(**self.exit_rules(distance) | sizes[self.size], plot={"side": side})


class Events(Viewing):
    """It takes turns among its `moves`, so all that it does depends on what it remembers."""

    moves: tuple[str, ...] = ("market",)
    turn: int = 0
    peak: float = 0.0

    def on_bar(self, ctx):
        side, distance = self.look(ctx)
        if "off_the_peak" in self.moves:
            self.peak = max(self.peak, ctx.close) if ctx.position > 0 else 0.0
            if ctx.close < self.peak - distance * ctx.point:
                ctx.close_all()
        self.turn += 1
        if len(ctx.positions) > 2 or abs(ctx.position) > 4 * self.lots_of():
            ctx.close_all()
        elif side and self.turn % 2:
            getattr(self, self.moves[self.turn // 2 % len(self.moves)])(ctx, side, distance)

    def look(self, ctx):
        closes = ctx.bars.close[-self.back - 1 :]
        side, distance = (
            np.sign(ctx.close - closes[0]),
            round((np.ptp(closes) + 3e-4 * ctx.close) / ctx.point),
        )
        if self.view in ("long", "ever"):
            side *= 1 if ctx.close > ctx.bars.close[-3000 if self.view == "long" else 0 :].mean() else -1
        elif self.view == "count":
            side *= ctx.index % (self.back + 1) > 0
        elif self.view in ("other", "slower"):
            other = ctx.other(self.partner) if self.view == "other" else ctx.other(timeframe=self.slower)
            side = np.nan_to_num(np.sign(np.diff(other.close[-2:]).sum()))
        return side, distance

    def send(self, ctx, side, distance, lots=None, **options):
        size = {} if "risk" in options else {"lots": lots or self.lots_of()}
        (ctx.buy if side > 0 else ctx.sell)(**size, **self.exit_rules(distance) | options)

    def market(self, ctx, side, distance):
        self.send(ctx, side, distance)

    off_the_peak = market

    def risk(self, ctx, side, distance):
        self.send(ctx, side, distance, risk=0.002, sl_points=distance)

    def by_equity(self, ctx, side, distance):
        """The last digits of the account decide, so that any difference in it shows."""
        self.send(ctx, side, distance, self.lots_of() * (1 + round(ctx.equity) % 2))

    def target(self, ctx, side, distance):
        ctx.target(side * self.lots_of() * (1 + self.turn % 3), **self.exit_rules(distance))

    def limit(self, ctx, side, distance):
        self.send(ctx, side, distance, limit=ctx.close - side * distance * ctx.point / 2, good_for=5)

    def stop(self, ctx, side, distance):
        expires = ctx.time + 3 * (ctx.time - pd.Timestamp(ctx.bars.time[-2:][0], tz="UTC"))
        self.send(ctx, side, distance, stop=ctx.close + side * distance * ctx.point, expires=expires)

    def stop_limit(self, ctx, side, distance):
        price = ctx.close + side * distance * ctx.point
        self.send(ctx, side, distance, stop=price, limit=price, good_for=8)

    def oco(self, ctx, side, distance):
        if not ctx.orders:
            for way in (1, -1):
                self.send(ctx, way, distance, stop=ctx.close + way * distance * ctx.point, oco="range")

    def legs(self, ctx, side, distance):
        with ctx.all_or_none():
            self.send(ctx, side, distance)
            self.elsewhere(ctx, -side, distance)

    def elsewhere(self, ctx, side, distance):
        (ctx.buy if side > 0 else ctx.sell)(self.lots_of(self.partner), symbol=self.partner, max_bars=3)

    def partial(self, ctx, side, distance):
        if ctx.positions:
            ctx.positions[0].close(share=0.5)
        else:
            self.send(ctx, side, distance, 2 * self.lots_of())

    def modify(self, ctx, side, distance):
        for position in ctx.positions:
            position.modify(sl=ctx.close - (1 if position.side == "long" else -1) * distance * ctx.point)
        for order in ctx.orders:
            order.modify(tp=0)
        self.market(ctx, side, distance)

    def cancel(self, ctx, side, distance):
        ctx.cancel_all()
        self.send(ctx, side, distance, limit=ctx.close - side * distance * ctx.point)

    def follow(self, ctx, side, distance):
        """The opposite of its oldest position, if that is losing."""
        held = ctx.positions[0] if ctx.positions else None
        self.send(ctx, side if not held or held.profit > 0 else -np.sign(ctx.position), distance)


class PreparedEvents(Events):
    """With indicators, and with state that `prepare` begins and `on_fill` changes in place."""

    def prepare(self, bars):
        self.distances, self.results = self.distance(bars), []
        return {"side": self.opinion(bars)}

    def look(self, ctx):
        flip = -1 if sum(self.results) % 2 else 1
        return flip * ctx.bars.side[-1], self.distances.iloc[-1]

    def on_fill(self, ctx, fill):
        if fill.exit:
            self.results.append(fill.profit > 0)


class Weights(Strategy):
    pick: str = "rank"
    back: int = 3
    partner: str | None = None
    gross: float = 0.9
    rebalance: str | int | None = None

    def weights(self, panel):
        close = panel.close
        moves = close.ffill().pct_change(self.back).where(close.notna())
        best = moves.eq(moves.max(axis=1), axis=0)
        if self.pick == "follow":  # every symbol takes the side of one symbol's last bar
            side = np.sign(close[self.partner or min(panel.symbols)].dropna().diff()).reindex(panel.index)
            shares = close.notna().mul(side, axis=0)
        elif self.pick == "calm":
            shares = 1 / (moves.abs().rolling(4, min_periods=1).mean() + 1e-3)
        elif self.pick == "equal":
            shares = close.ffill().notna() * 1.0
        elif self.pick == "long":
            shares = np.sign(moves) * np.where(close > close.rolling(3000, min_periods=1).mean(), 1, -1)
        else:
            shares = (best * 2.0 - 1).where(moves.notna())
        weights = self.gross / (2 + len(panel.symbols) / 2) * shares.div(shares.abs().max(axis=1), axis=0)
        return weights.where(moves.abs() > moves.abs().shift()) if self.pick == "sparse" else weights


class Fitting:
    """With `learns`, the period over which it looks back is that which would have earned most."""

    learns: bool = False

    def fit(self, bars):
        if self.learns:
            self.back = max((2, 3, 5), key=lambda back: _earned(bars.close, back))


def _earned(close, back):
    return round(float(np.nansum(np.sign(close.diff(back)).shift() * close.pct_change())), 9)


class FittedColumns(Fitting, Columns):
    pass


class FittedEvents(Fitting, PreparedEvents):
    pass


class FittedWeights(Fitting, Weights):
    pass


class Forecasting:
    view: str = "cross"
    back: int = 3
    partner: str | None = None
    slower: str = "D1"

    def features(self, bars):
        features = {"last": bars.close.pct_change(), "recent": bars.close.pct_change(self.back)}
        if self.view in ("long", "ever"):
            features["level"] = bars.close / bars.close.expanding().mean()
        elif self.view == "other":
            features["other"] = self.other(bars, self.partner, then=lambda other: other.close.pct_change())
        elif self.view == "slower":
            features["slower"] = bars.close / self.other(bars, timeframe=self.slower).close
        return features


class Estimator(Forecasting, EstimatorStrategy):
    horizon: int = 2

    def estimator(self):
        return Ridge()


class Labelled(Estimator):
    """With labels in units of volatility, and a filter on the default rule."""

    def labels(self, bars):
        moves, end = super().labels(bars)
        return Labels(moves / (bars.close.pct_change().rolling(10).std() + 1e-5), end)

    def decide(self, outputs, bars):
        calm = (bars.high - bars.low).diff().to_numpy() <= 0
        return super().decide(np.where(calm[:, None], outputs, np.nan), bars)
