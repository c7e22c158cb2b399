"""A case is a market, strategies and settings. A seed makes one, and `simpler` proposes smaller ones."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd

from tests.laws.markets import LENGTHS, SYMBOLS, Listing, Market
from tests.laws.strategies import EXITS, MOVES, PICKS, SIZES, VIEWS

# The bars that are given, and those that are decided on.
_TIMEFRAMES = [
    ("M1", "M1"),
    ("M1", "M5"),
    ("M5", "H1"),
    ("M30", "M30"),
    ("M30", "H4"),
    ("H1", "H1"),
    ("H1", "H1"),
]
_TIMEFRAMES += [("H1", "H4"), ("H1", "D1"), ("H1", "D1"), ("D1", "D1"), ("D1", "D1"), ("D1", "W1")]
# Days before the clocks change in New York or in Europe, before the end of a month or a year, and an ordinary one.
_STARTS = ["2024-03-07", "2024-03-28", "2024-10-24", "2024-10-31", "2023-12-28", "2024-06-11"]
_KINDS = {"Columns": 4, "Events": 3, "PreparedEvents": 3, "Weights": 5, "replay": 1, "Estimator": 2}
_KINDS |= {"FittedColumns": 1, "FittedEvents": 2, "FittedWeights": 1, "Network": 0.4, "Actor": 0.4}
_KINDS |= {"Labelled": 1, "predictions": 1, "Agent": 0.2, "duet": 0.1, "stockformer-panel": 0.2}
_BRIEFLY = {"preset": "small", "window": 8, "epochs": 1, "epoch_size": 256, "validation_size": 64}
_BUILT_IN = {
    "duet": _BRIEFLY | {"window": 30, "sequence": 10, "sequence_epochs": 1, "sequence_epoch_size": 40},
    "stockformer-panel": _BRIEFLY | {"width": 8, "layers": 1, "top_k": 1, "drop": 1, "exposure": 0.5},
}
NETWORKS = ("Network", "Actor", "Agent", *_BUILT_IN)
MODELS = ("Estimator", "Labelled", "predictions", *NETWORKS)
_SETTINGS = [
    ("account", "mode", ["netting"]),
    ("account", "mode", ["netting"]),
    ("account", "leverage", [1, 1, 2, 30]),
    ("account", "deposit", [6000, 250_000]),
    ("costs", "spread", [0, 7]),
    ("costs", "slippage", [0, 2]),
    ("costs", "commission", [0.05]),
    ("costs", "commission_percent", [0.03]),
    ("rules", "daily_loss", ["0.1%", "0.5%"]),
    ("rules", "daily_from", ["balance", "equity"]),
    ("rules", "total_loss", ["0.3%", "2%"]),
    ("rules", "trailing_loss", ["0.3%", "2%"]),
    ("rules", "profit_target", ["0.2%", "2%"]),
    ("rules", "timezone", ["Europe/Prague", "NY+7"]),
    ("rules", "flat", [["Fri 19:00 - Sun 23:00"]]),
    ("rules", "max_spread", [40]),
    ("rules", "wait_out_rollover", [True]),
    (None, "fills", ["best", "mt5"]),
    (None, "seed", [5]),
    (None, "warm_up", [20, 60]),
    (None, "warm_up", [20, 60]),
]


@dataclass(frozen=True)
class Member:
    kind: str  # a class of strategies.py or networks.py, or in small letters a built-in strategy
    params: dict = field(default_factory=dict)

    @property
    def name(self):
        """As a run file gives it."""
        module = "networks" if self.kind in NETWORKS else "strategies"
        return self.kind if self.is_built_in else f"tests.laws.{module}:{self.kind}"

    @property
    def is_built_in(self):
        return self.kind.islower()

    @property
    def has_weights(self):
        return self.kind.endswith(("Weights", "panel"))

    @property
    def learns(self):
        return self.kind in MODELS or self.params.get("learns", False)


@dataclass(frozen=True)
class Case:
    market: Market
    members: tuple[Member, ...]
    settings: tuple[tuple, ...] = ()  # of (section, key, value)
    seed: int = 0  # for the choices that a law makes

    def with_settings(self, *settings):
        return replace(self, settings=(*self.settings, *settings))

    def setting(self, section, key):
        return self.sections().get(section, {}).get(key)

    def sections(self):
        """The keys of its run file, but for the strategy."""
        market = self.market
        sections = {
            "data": {"symbols": market.symbols, "timeframe": market.timeframe},
            "train": {"end": market.start},
            "test": {"start": market.start},
            "account": {"deposit": 50_000},
        }
        for section, key, value in self.settings:
            (sections.setdefault(section, {}) if section else sections)[key] = value
        return sections

    def entries(self, bars):
        """Each member as a portfolio lists it. The tables that they read are written to the workspace."""
        return [
            {"strategy": member.name, "params": self._params(member, number, bars)}
            for number, member in enumerate(self.members)
        ]

    def arguments(self, bars):
        """The strategy and the keywords of `run`."""
        entries = self.entries(bars)
        if len(entries) > 1:
            return entries, self.sections()
        return entries[0]["strategy"], self.sections() | {"params": entries[0]["params"]}

    def _params(self, member, number, bars):
        path, params = Path(f"table-{number}.csv").resolve(), member.params
        if member.kind == "replay":
            order_list(self.market, **params).to_csv(path, index=False)
            return {"orders": str(path)}
        if member.kind != "predictions":
            return params
        length = LENGTHS[params["made_on"]]
        tables = {
            symbol: forecast_table(
                bars[symbol], self.market.closings(symbol, bars[symbol]), length, params["share"]
            )
            for symbol in self.market.symbols
        }
        pd.concat(tables, names=["symbol", "time"]).to_csv(path)
        rule = {"lots": params["lots"], "threshold": 0.01, "horizon": 2, "trained_until": "2000-01-01"}
        return rule | {"file": str(path)} | ({"timeframe": params["made_on"]} if params["is_stated"] else {})


def order_list(market, seed, count=12):
    """At any times, on symbols that may be closed then."""
    random = np.random.default_rng(seed)
    symbols = random.choice(sorted(market.symbols), count)
    times = market.test_start + market.test_length * np.sort(random.random(count))
    return pd.DataFrame(
        {
            "time": pd.DatetimeIndex(times).floor("min").strftime("%Y-%m-%d %H:%M"),
            "symbol": symbols,
            "action": ["buy", *random.choice(["buy", "sell", "close"], count - 1)],
            "lots": [SYMBOLS[symbol].lots for symbol in symbols],
        }
    )


def forecast_table(bars, closings, length, share):
    """For a `share` of the bars of that length on the UTC clock, the last move as it is known at their close."""
    closes = bars["close"].groupby(closings.ceil(length) - length).last()
    expected = closes.pct_change().dropna()
    return expected[np.random.default_rng(0).random(len(expected)) < share].rename("expected")


def generate(seed):
    """Each case has a few features, so that no one of them hides what the others do."""
    random = Random(seed)
    kinds = random.choices(list(_KINDS), list(_KINDS.values()), k=1 + (random.random() < 0.15))
    market = _market(random, any(kind in MODELS for kind in kinds))
    members = tuple(Member(kind, _params(random, kind, market)) for kind in kinds)
    chosen = random.sample(_SETTINGS, random.choice([0, 0, 1, 2, 4]))
    return Case(market, members, tuple((*key, random.choice(values)) for *key, values in chosen), seed)


def _delisting(random):
    """Late in the test, or before it."""
    return round(random.uniform(0.6, 0.9), 2) if random.random() < 0.7 else -0.05


def _market(random, trains):
    finest, timeframe = random.choice(_TIMEFRAMES)
    fine, daily = LENGTHS[finest] < LENGTHS["M30"], LENGTHS[timeframe] >= LENGTHS["D1"]
    # A few hours of minutes would miss most stocks' sessions.
    names = [name for name, symbol in SYMBOLS.items() if symbol.kind != "stock" or finest != "M1"]
    if random.random() < 0.25:
        kind = SYMBOLS[random.choice(names)].kind
        names = [name for name in names if SYMBOLS[name].kind == kind]
    listings = [
        Listing(
            symbol,
            "D1" if daily and random.random() < 0.15 else finest,
            holes=random.random() < 0.25,
            listed=round(random.uniform(0.1, 0.5), 2) if number and random.random() < 0.12 else None,
            delisted=_delisting(random) if number and random.random() < 0.15 else None,
        )
        for number, symbol in enumerate(random.sample(names, min(random.choice([1, 2, 2, 3, 4]), len(names))))
    ]
    long = finest == timeframe and not daily and random.random() < 0.5
    history = 6500 if long else random.choice([300, 900] if trains else [40, 300])
    return Market(
        tuple(listings),
        timeframe,
        random.choice(_STARTS),
        min(history, 150) if timeframe == "W1" else history,
        random.choice([30, 60] if timeframe == "W1" else [60, 120] if fine or daily else [120, 300]),
        random.randrange(10**6),
        hours_from_the_open=random.random() < 0.3,
    )


def _params(random, kind, market):
    def some(choices, most):
        return random.sample(choices, random.randint(0, most))

    if kind == "replay":
        return {"seed": random.randrange(1000)}
    if kind in _BUILT_IN:
        return _BUILT_IN[kind]
    slower = [name for name in ("H1", "H4", "D1", "W1") if LENGTHS[name] >= LENGTHS[market.timeframe]]
    lots = min(SYMBOLS[symbol].lots for symbol in market.symbols)
    if kind == "predictions":
        table = {"made_on": random.choice(slower[:3]), "share": random.choice([0.4, 1])}
        return table | {"is_stated": random.random() < 0.7, "lots": lots}
    params = {"back": random.choice([1, 3, 6]), "partner": random.choice(market.symbols)}
    params |= {"learns": random.random() < 0.5} if kind.startswith("Fitted") else {}
    if kind.endswith("Weights"):
        rebalance = random.choice([None, None, "1D", "1W", "1M", 3, "5%"])
        return params | {
            "pick": random.choice(PICKS),
            "gross": random.choice([0.9, 1]),
            "rebalance": rebalance,
        }
    params |= {"view": random.choice(VIEWS), "slower": random.choice(slower[:3])}
    if kind == "Agent":
        return params | {"lots": lots}
    if kind in MODELS:
        rule = {"lots": lots, "threshold": random.choice([None, 0.01])} if kind != "Actor" else {}
        return params | rule | {"shared": random.random() < 0.3}
    if kind.endswith("Columns"):
        return params | {"exits": some(EXITS, 3), "size": random.choice(SIZES)}
    return params | {"exits": some(EXITS, 3), "moves": [random.choice(MOVES), *some(MOVES, 2)]}


def simpler(case):
    """Cases that lack one thing that this one has, the largest first."""
    market = case.market
    if market.length >= 16:
        yield replace(case, market=replace(market, length=market.length // 2))
    yield from (replace(case, members=fewer) for fewer in _without_one(case.members) if fewer)
    for fewer in filter(None, _without_one(market.listings)):
        yield replace(case, market=replace(market, listings=fewer))
    yield from (replace(case, settings=fewer) for fewer in _without_one(case.settings))
    for number, member in enumerate(case.members):
        for params in _plainer(member.params) if not member.is_built_in else ():
            yield replace(case, members=_with(case.members, number, replace(member, params=params)))
    for number, listing in enumerate(market.listings):
        for change in ({"holes": False}, {"listed": None}, {"delisted": None}):
            if (plain := replace(listing, **change)) != listing:
                yield replace(case, market=replace(market, listings=_with(market.listings, number, plain)))
    for name, least in (("length", 8), ("history", 10)):
        for size in (getattr(market, name) // 2, getattr(market, name) * 4 // 5):
            if size >= least:
                yield replace(case, market=replace(market, **{name: size}))
    if market.hours_from_the_open:
        yield replace(case, market=replace(market, hours_from_the_open=False))


def _plainer(params):
    for name, value in params.items():
        yield {key: kept for key, kept in params.items() if key != name}
        if isinstance(value, list) and len(value) > 1:
            yield from (params | {name: list(fewer)} for fewer in _without_one(value))


def _without_one(items):
    return [(*items[:number], *items[number + 1 :]) for number in range(len(items))]


def _with(items, number, item):
    return (*items[:number], item, *items[number + 1 :])
