"""The tutorial's files and commands, in order, on a simulated export and a fake terminal."""

import re
import shlex
import signal
from contextlib import nullcontext
from pathlib import Path

import pandas as pd

from backtest import load_run, simulate_bars
from tests.live.fake_terminal import FakeTerminal

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


def five_minute_bars():
    prices = {"open": "first", "high": "max", "low": "min", "close": "last"}
    return simulate_bars(end="2025-03-01", edge=0.05).resample("5min").agg(prices).dropna()


def export_as_metatrader(bars, file):
    server = bars.index.tz_convert("America/New_York").tz_localize(None) + pd.Timedelta(hours=7)
    table = pd.DataFrame({"date": server.strftime("%Y.%m.%d"), "time": server.time}, bars.index).join(bars)
    table = table.assign(tickvol=50, vol=0, spread=9).rename(columns=lambda name: f"<{name.upper()}>")
    table.to_csv(file, sep="\t", index=False, float_format="%.5f")


def demo_terminal(bars):
    """Ctrl-C comes as its bars end."""
    fake = FakeTerminal({"EURUSD": bars[-6000:]}, bars.index[-120], pace=150)
    fake.on_end = lambda: signal.raise_signal(signal.SIGINT)
    return fake.installed()


def test_the_tutorial_runs_from_an_export_to_a_demo_account(command, monkeypatch):
    bars, opened, printed = five_minute_bars(), [], {}
    monkeypatch.setattr("webbrowser.open", opened.append)
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL.read_text("utf-8"), re.M | re.S):
        if language != "sh":
            Path(text.partition("\n")[0].removeprefix("# ")).write_text(text, "utf-8")
            continue
        for words in map(shlex.split, text.splitlines()):
            if words[0] == "cd":
                monkeypatch.chdir(words[1])
                export_as_metatrader(bars, "EURUSD_M5.csv")
                continue
            with demo_terminal(bars) if "mt5" in words else nullcontext():
                status, printed[" ".join(words[3:5])], errors = command(*words[3:])
            assert status == 0, errors
    assert len(opened) == 5
    assert not any(load_run(f"reports/{name}").description["synthetic"] for name in ("trend", "net"))
    assert "12 trials" in printed["sweep strategies/trend.yaml"]
    assert "The model " in printed["run strategies/net.yaml"]
    assert "not comparable" not in printed["compare reports/trend"]
    assert "folds made a profit in their test" in printed["walk-forward strategies/trend.yaml"]
    assert re.search(
        r"[1-9]\d* the same, 0 with other .*, 0 missed, 0 extra", printed["reconcile reports/rehearsal"]
    )
    assert len(load_run("reports/demo").trades) > 0

    rule = Path("strategies/trend.py")
    rule.write_text(rule.read_text().replace("bars.close > average", "bars.close.shift(-1) > average"))
    status, _, errors = command("run", "strategies/trend.yaml")
    assert (status, "look" in errors.lower()) == (2, True)
