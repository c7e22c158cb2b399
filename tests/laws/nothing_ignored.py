"""Nothing is ignored: every hook, key and column has an effect or is refused."""

from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from random import Random

from backtest import InputError, challenge, run, sweep, walk_forward
from tests.laws.cases import MODELS, Member, order_list
from tests.laws.compare import same_figures, same_rows, same_trades
from tests.laws.drivers import assume, baseline, calendar_folds, call
from tests.laws.markets import SYMBOLS

_HOOKS = ["signals", "on_bar", "weights", "prepare", "on_fill", "fit"]
_MODEL_HOOKS = [
    "features",
    "labels",
    "forecast",
    "decide",
    "loss",
    "optimiser",
    "act",
    "network",
    "estimator",
]
# Each must change any run that trades.
_BITING = [
    ("costs", "spread", 333),
    ("costs", "slippage", 33),
    ("costs", "commission", 33),
    ("costs", "commission_percent", 0.33),
    ("account", "deposit", 33),
    ("account", "currency", "CHF"),
    ("rules", "daily_loss", 0.01),
    ("rules", "total_loss", 0.01),
    ("rules", "trailing_loss", 0.01),
    ("rules", "flat", ["Mon 00:00 - Sun 23:59"]),
    ("instruments", "*", "wrong"),
    ("data", "symbols", ["NZDCAD"]),
    ("data", "context", ["NZDCAD"]),
    ("data", "timeframe", "S1"),
    ("test", "end", "2001-01-01"),
    ("costs", "spred", 3),
    (None, "version", "never-stored"),
    (None, "sead", 3),
]
# Other names for what an order list can say, and names that it does not know.
_COLUMNS = [
    "sl",
    "sl_price",
    "stop_loss",
    "stoploss",
    "stop",
    "tp",
    "take_profit",
    "target",
    "limit",
    "price",
]
_COLUMNS += ["limit_price", "trail_points", "sl_points", "risk", "expires", "oco", "hedge_ratio"]


class Called(BaseException):
    """No handler of errors can hide it."""


def _class_of(member):
    module, _, name = member.name.partition(":")
    return getattr(import_module(module), name)


def _one_class(case):
    case = replace(case, members=case.members[:1])
    assume(not case.members[0].is_built_in, "a replay has no hooks")
    return case, _class_of(case.members[0])


def _drivers(case):
    """Each gives a figure or two of a run, from the arguments of `run`."""

    def plain(strategy, bars, **sections):
        return run(strategy, bars, **sections).metrics

    def swept(strategy, bars, **sections):
        return sweep(strategy, bars, grid={"seed": [0]}, workers=1, **sections).iloc[0]

    def walked(strategy, bars, **sections):
        plan = calendar_folds(case) | {"test": {"end": sections["test"].get("end")}}
        return walk_forward(strategy, bars, **sections | plan).metrics

    def challenged(strategy, bars, **sections):
        rules = sections.get("rules", {}) | {"profit_target": 10**6}
        attempt = challenge(strategy, bars, every="9Y", **sections | {"rules": rules}).table.iloc[0]
        return {"net_profit": attempt["profit"], "trades": attempt["trades"]}

    return [plain, plain, walked, challenged, *[swept] * (len(case.members) == 1)]


def a_hook_is_called_or_refused(case):
    case, cls = _one_class(case)
    random, bars = Random(case.seed), case.market.bars()
    assume(len(baseline(case, bars).trades) > 3, "hardly any deals to be told of")
    driver, sections = random.choice(_drivers(case)), case.arguments(bars)[1]
    hooks = _HOOKS + _MODEL_HOOKS * (case.members[0].kind in MODELS)

    def hook(self, first=None, *rest):
        raise Called

    for name in random.sample(hooks, 4):
        with suppress(Called, InputError):
            figures = driver(type(cls.__name__, (cls,), {name: hook}), bars, **sections)
            assert not figures["trades"], (
                f"{cls.__name__}.{name} was never called by a {driver.__name__} run."
            )


def wrapping_a_hook_changes_nothing(case):
    case, cls = _one_class(case)
    bars, is_model = case.market.bars(), case.members[0].kind in MODELS
    expected = baseline(case, bars)
    # What the class defines, and for a model what it inherits too.
    inherited = ["labels", "forecast", "loss", "optimiser"] + ["decide"] * (case.members[0].kind != "Actor")
    names = [name for name in (*_HOOKS, *_MODEL_HOOKS) if any(name in vars(one) for one in _ours(cls))]
    names += [name for name in inherited if is_model and hasattr(cls, name)]

    def wrapper(name):
        return lambda self, *arguments: getattr(super(wrapped, self), name)(*arguments)

    chosen = Random(case.seed).sample(names, min(len(names), 2))
    wrapped = type("Wrapped", (cls,), {name: wrapper(name) for name in chosen})
    got = run(wrapped, bars, **case.arguments(bars)[1])
    same_trades(expected, got)
    same_figures(expected.metrics, dict.fromkeys(expected.metrics) | got.metrics)
    if is_model:
        assert list(got.predictions) == list(expected.predictions), (
            f"Wrapping {chosen} changed the predictions."
        )
        same_rows(expected.predictions, got.predictions, f"With {chosen} wrapped, the predictions")


def _ours(cls):
    return [one for one in cls.__mro__ if one.__module__.startswith("tests.")]


def a_key_has_an_effect_or_is_refused(case):
    case = replace(case, settings=())
    random, bars = Random(case.seed), case.market.bars()
    baseline(case, bars)
    driver = random.choice(_drivers(case))
    before = call(driver, case, bars)
    assume(before["trades"] > 5, "hardly any trades")
    # Without `prepare`, `on_bar` has nothing that a warm-up could cut short. A table may need only one bar.
    looks_back = any(member.kind not in ("Events", "replay", "predictions") for member in case.members)
    for setting in random.sample(_BITING + [(None, "warm_up", 1)] * looks_back, 3):
        with suppress(InputError):
            after = call(driver, case.with_settings(setting), bars)
            assert after["net_profit"] != before["net_profit"], f"A {driver.__name__} run ignored {setting}."


def a_members_key_is_used_or_refused(case):
    """It means what it would in a run of that member alone."""
    case = replace(case, members=case.members[:1], settings=())
    assume(
        not case.members[0].is_built_in and case.members[0].kind not in MODELS,
        "a sweep would train too many models",
    )
    random, bars, plan = Random(case.seed), case.market.bars(), calendar_folds(case)
    baseline(case, bars)
    own = random.choice(
        [
            {"sweep": {"grid": {"back": [9, 11]}, "min_trades": 0, "objective": "net_profit"}},
            {"walk_forward": plan.pop("walk_forward")},
            {"costs": {"spread": 77}},
        ]
    )
    plan = calendar_folds(case) if "walk_forward" not in own else plan
    with suppress(InputError):
        member = walk_forward([case.entries(bars)[0] | own], bars, **case.sections() | plan)
        same_trades(call(walk_forward, case, bars, **plan | own), member)


def a_column_has_an_effect_or_is_refused(case):
    case = replace(case, members=(Member("replay", {"seed": case.seed}),), settings=())
    random, bars = Random(case.seed), case.market.bars()
    before, orders = baseline(case, bars), order_list(case.market, case.seed)
    assume(len(before.trades), "no trades")
    # A price this far below the market is a level of some kind for a purchase, and impossible for a sale.
    prices = [round(SYMBOLS[symbol].price / 2, 2) for symbol in orders["symbol"]]
    for name in random.sample(_COLUMNS, 3):
        orders.assign(**{name: prices}).to_csv(path := Path("more.csv"), index=False)
        with suppress(InputError):
            after = call(run, case, bars, params={"orders": str(path)})
            assert not after.orders.equals(before.orders), f"The column {name} of an order list was ignored."
    orders.rename(columns={"symbol": (name := random.choice(["ticker", "instrument"]))}).to_csv(
        path, index=False
    )
    with suppress(InputError):
        same_trades(before, call(run, case, bars, params={"orders": str(path)}))
