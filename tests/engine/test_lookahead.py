import pytest

from backtest import InputError, Signals, Strategy, run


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


FORMS = [as_signals, as_returned, as_attribute, as_new_column]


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
