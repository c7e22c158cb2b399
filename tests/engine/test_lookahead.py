import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from backtest import InputError, Signals, Strategy, run, simulate_bars
from benchmarks.leaks import corpus, outcome, two_markets


def once_a_day(bars):
    return (bars.index.hour == 9) & (bars.index.minute == 0) & (bars.close.shift(-1) > bars.close)


LEAKS = {
    "shift": lambda bars: bars.close.shift(-1) > bars.close,
    "rare shift": once_a_day,
    "centred window": lambda bars: bars.close.rolling(21, center=True).mean() > bars.close,
    "whole-series mean": lambda bars: bars.close > bars.close.mean(),
    "hourly close on its own hour": lambda bars: (
        bars.close.resample("h").last().reindex(bars.index, method="ffill") > bars.close
    ),
}


def as_signals(rule):
    class Leaky(Strategy):
        def signals(self, bars):
            return Signals(lots=rule(bars) * 0.1)

    return Leaky


def as_returned(rule):
    class Leaky(Strategy):
        def prepare(self, bars):
            return {"up": rule(bars)}

        def on_bar(self, ctx):
            ctx.target(0.1 * ctx.bars.up[-1])

    return Leaky


def as_attribute(rule):
    class Leaky(Strategy):
        def prepare(self, bars):
            self.up = rule(bars).to_numpy()

        def on_bar(self, ctx):
            ctx.target(0.1 * self.up[ctx.index])

    return Leaky


def as_new_column(rule):
    class Leaky(Strategy):
        def prepare(self, bars):
            bars["up"] = rule(bars)

        def on_bar(self, ctx):
            ctx.target(0.1 * ctx.bars.up[-1])

    return Leaky


def as_dict(rule):
    class Leaky(Strategy):
        def prepare(self, bars):
            self.kept = {"up": rule(bars).to_numpy()}

        def on_bar(self, ctx):
            ctx.target(0.1 * self.kept["up"][ctx.index])

    return Leaky


FORMS = [as_signals, as_returned, as_attribute, as_new_column, as_dict]


@pytest.fixture(scope="module", params=["2024-03-09", "2024-03-30"], ids=["probed whole", "in stretches"])
def bars(request):
    return simulate_bars(start="2024-03-04", end=request.param)


def refused(strategy, bars, **sections):
    try:
        run(strategy, bars if isinstance(bars, dict) else {"SYNTH": bars}, **sections)
    except InputError as error:
        assert "Look-ahead" in str(error)
        return True
    return False


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("leak", LEAKS)
def test_a_leak_stops_the_run_and_names_the_bar(fortnight, form, leak):
    with pytest.raises(InputError, match=r"Look-ahead in Leaky\.\w+: '[\w.]+' at 2024-03-"):
        run(form(LEAKS[leak]), {"SYNTH": fortnight})


@pytest.mark.parametrize("form", FORMS)
def test_a_moving_average_passes(fortnight, form):
    assert (
        run(form(lambda bars: bars.close.rolling(50).mean() < bars.close), {"SYNTH": fortnight}).metrics[
            "trades"
        ]
        > 100
    )


def test_the_check_can_be_turned_off(fortnight):
    assert (
        run(as_signals(LEAKS["shift"]), {"SYNTH": fortnight}, check=False, costs={"spread": 0}).metrics[
            "win_rate"
        ]
        > 0.95
    )


@pytest.mark.parametrize("shift", [0, -1])
def test_other_timeframes_are_checked_too(fortnight, shift):
    class Hourly(Strategy):
        def signals(self, bars):
            trend = self.other(
                bars, timeframe="H1", then=lambda hours: hours.close.rolling(5).mean().shift(shift)
            )
            return Signals(lots=(bars.close > trend) * 0.1)

    if shift:
        with pytest.raises(InputError, match="Look-ahead"):
            run(Hourly, {"SYNTH": fortnight})
    else:
        assert run(Hourly, {"SYNTH": fortnight}).metrics["trades"] > 10


@pytest.mark.parametrize("leaky", [True, False])
def test_the_corpus(leaky):
    markets, pairs = two_markets(0, "M5", 1200), corpus(leaky)[:: 2 if leaky else 3]
    stopped = [pair for pair in pairs if outcome(*pair, markets) != "ran"]
    assert len(pairs) >= 60 and stopped == (pairs if leaky else [])


@pytest.mark.parametrize("window", [5, 60, 400])
@pytest.mark.parametrize("ahead", [1, 12, 100])
def test_a_leak_that_only_removes_entries(bars, window, ahead):
    class Filtered(Strategy):
        def signals(self, bars):
            close = bars.close
            above = close > close.rolling(window).mean()
            entries = (above & ~above.shift(fill_value=True)) * 1.0
            entries[close.shift(-ahead) < close] = 0
            return Signals(entries=entries, lots=0.1, max_bars=ahead)

    assert refused(Filtered, bars)


def test_a_centred_mean_cached_at_the_first_call(bars):
    class Cached(Strategy):
        def signals(self, bars):
            if not hasattr(self, "mean"):
                self.mean = bars.close.rolling(21, center=True).mean()
            return Signals(lots=(self.mean[bars.index] > bars.close) * 0.1)

    assert refused(Cached, bars)


KEPT = {
    "the mean": (lambda bars: bars.close.mean(), lambda kept, ctx: kept > ctx.close),
    "centred arrays": (
        lambda bars: {21: bars.close.rolling(21, center=True).mean().to_numpy()},
        lambda kept, ctx: kept[21][ctx.index] > ctx.close,
    ),
    "one row short": (
        lambda bars: np.diff(bars.close),
        lambda kept, ctx: kept[min(ctx.index, len(kept) - 1)] > 0,
    ),
    "daily closes": (
        lambda bars: bars.close.resample("D").last().dropna(),
        lambda kept, ctx: kept.asof(ctx.time) > ctx.close,
    ),
    "words": (
        lambda bars: (bars.close.shift(-1) > bars.close).map({True: "up", False: "down"}),
        lambda kept, ctx: kept.iloc[-1] == "up",
    ),
}


@pytest.mark.parametrize("name", KEPT)
def test_whatever_prepare_keeps_is_checked_through_the_orders(bars, name):
    make, read = KEPT[name]

    class Keeper(Strategy):
        def prepare(self, bars):
            self.kept = make(bars)

        def on_bar(self, ctx):
            if ctx.index % 20 == 0:
                ctx.target(0.1 * read(self.kept, ctx))

    assert refused(Keeper, bars)


@pytest.mark.parametrize("shift", [0, -1])
def test_orders_are_compared_across_symbols(bars, shift):
    class Leader(Strategy):
        def prepare(self, bars):
            self.kept = {"moves": bars.close.diff().shift(shift).fillna(0).to_numpy()}

        def on_bar(self, ctx):
            if ctx.symbol == "GBPUSD" and ctx.index % 10 == 0:
                ctx.target(0.1 * np.sign(self.kept["moves"][ctx.index]), symbol="EURUSD")

    assert refused(
        Leader, {"EURUSD": bars, "GBPUSD": bars.iloc[700:].iloc[np.arange(len(bars) - 700) % 7 > 0]}
    ) == bool(shift)


@pytest.mark.parametrize("kind", [float, int, bool, "category"])
@pytest.mark.parametrize("shift", [0, -1])
def test_later_values_of_any_column_count(bars, kind, shift):
    busy = (bars.volume > 50).astype(kind)
    rule = as_signals(lambda bars: bars.busy.astype(float).shift(shift) > 0)
    assert refused(rule, bars.assign(busy=busy)) == bool(shift)


def test_a_float32_network_passes(bars):
    import torch

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))

    def size(bars):
        moves = np.column_stack([bars.close.diff(n).fillna(0) * 1e3 for n in range(1, 9)])
        return network(torch.tensor(moves, dtype=torch.float32)).detach().numpy()[:, 0]

    assert not refused(as_signals(size), bars)


def two_draws(bars):
    random = np.random.default_rng(0)
    return (random.random(len(bars)) < 0.01) * random.choice([-1, 1], len(bars))


CAUSAL = {
    "two seeded draws": two_draws,
    "unseeded draws": lambda bars: np.random.default_rng().random(len(bars)) < 0.001,
    "long window": lambda bars: (
        np.r_[np.zeros(999), sliding_window_view(bars.close, 1000).mean(1)] < bars.close
    ),
    "long convolution": lambda bars: (
        np.r_[np.zeros(999), np.convolve(bars.close, np.ones(1000), "valid")] < 1000 * bars.close
    ),
    "expanding mean": lambda bars: bars.close.expanding().mean() < bars.close,
}


@pytest.mark.parametrize("name", CAUSAL)
def test_causal_code_passes(bars, name):
    assert not refused(as_signals(CAUSAL[name]), bars)


def test_a_back_filled_warm_up_passes_only_if_it_is_not_traded(bars):
    filled = as_signals(lambda bars: bars.close.rolling(1000).mean().bfill() < bars.close)
    assert refused(filled, bars)
    assert not refused(filled, bars, test={"start": "2024-03-05"})


def test_a_leak_among_draws_from_the_global_generator_is_caught(bars):
    def lucky(bars):
        return (np.random.random(len(bars)) < 0.01) & (bars.close.shift(-5) > bars.close)  # noqa: NPY002

    np.random.seed(0)  # noqa: NPY002
    assert refused(as_signals(lucky), bars)


def test_the_check_reads_a_fraction_of_a_long_history():
    note = (lengths := []).append  # the probes would get a list of their own

    def cross(bars):
        note(len(bars))
        return bars.close.rolling(20).mean() > bars.close.rolling(60).mean()

    assert not refused(as_signals(cross), simulate_bars(end="2025-01-01"))
    assert 5 < len(lengths) <= 20 and sum(lengths[1:]) < lengths[0] / 2


@pytest.mark.parametrize("shift", [0, -1])
def test_probes_get_their_own_copy_of_what_the_class_holds(bars, shift):
    class Pair(Strategy):
        moves = {}  # noqa: RUF012

        def prepare(self, bars):
            self.moves.setdefault(self.symbol, bars.close.diff().shift(shift).fillna(0).to_numpy())

        def on_bar(self, ctx):
            if ctx.symbol == "EURUSD" and ctx.index % 20 == 0:
                ctx.target(0.1 * np.sign(self.moves["GBPUSD"][ctx.index]))

    assert refused(Pair, {"EURUSD": bars, "GBPUSD": bars}) == bool(shift)
    if shift:
        assert not Pair.moves  # or the next run would find the leak cached
    else:
        np.testing.assert_array_equal(Pair.moves["EURUSD"], bars.close.diff().fillna(0))


def test_code_that_fails_on_every_probe_is_not_passed_unchecked(bars):
    def fussy(given):
        assert given.close.equals(bars.close)
        return given.close > 1

    with pytest.raises(AssertionError) as failure:
        run(as_signals(fussy), {"SYNTH": bars})
    assert "The look-ahead check gave Leaky.signals" in failure.value.__notes__[0]


@pytest.fixture(scope="module")
def many_symbols():
    names = ["EURUSD", "GBPUSD", "AUDUSD", "NZDUSD", "USDCAD", "USDCHF"]
    return {name: simulate_bars(end="2024-01-04", seed=seed) for seed, name in enumerate(names)}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_on_only_the_last_of_many_symbols_is_refused(name, many_symbols):
    class ByName(Strategy):
        def signals(self, bars):
            return Signals(lots=LEAKS[name](bars) * 0.1 if self.symbol == "USDCHF" else 0)

    class ByItsBars(Strategy):
        def signals(self, bars):
            return Signals(lots=LEAKS[name](bars) * 0.1 if bars.close.iloc[0] > 2 else 0)

    last = many_symbols["USDCHF"]
    bars = many_symbols | {"USDCHF": last.assign(**(last[["open", "high", "low", "close"]] + 1))}
    for strategy in (ByName, ByItsBars):
        with pytest.raises(InputError, match="Look-ahead"):
            run(strategy, bars)


def test_a_condition_on_other_bars_is_false_until_one_has_closed(many_symbols):
    class Contrary(Strategy):
        def signals(self, bars):
            rose = self.other(bars, timeframe="H4", then=lambda own: own.close > 0)
            return Signals(lots=~rose * 0.1)

    (trade,) = run(Contrary, {"EURUSD": many_symbols["EURUSD"]}).trades.itertuples()
    assert (trade.side, trade.lots, trade.exit_reason) == ("long", 0.1, "signal")
