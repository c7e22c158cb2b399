import shutil
from pathlib import Path

import pandas as pd
import pytest

from backtest import InputError, Strategy, compare, load_run, run
from tests.learning.small import trending
from tests.reports.runs import CoinFlip, Momentum

TABLES = ("trades", "positions", "orders", "deals", "equity", "daily", "predictions")
SHIPPED = Path(__file__).parents[2] / "strategies"


@pytest.fixture
def run_file():
    Path("jobs").mkdir()
    shutil.copy(SHIPPED / "linear.py", "jobs")
    trending(4).to_parquet("jobs/bars.parquet")
    Path("jobs/job.yaml").write_text(
        "strategy: linear.py:Linear\nparams: {window: 8, hold: 5}\n"
        "data: {symbols: [SYNTH], path: bars.parquet}\ntest: {start: 2024-03-07}\n"
    )
    return "jobs/job.yaml"


def assert_alike(saved, result):
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(saved, name), getattr(result, name), obj=name)
    assert (saved.metrics, saved.description) == (result.metrics, result.description)


def test_a_saved_run_gives_what_the_run_gave(run_file):
    result = run(run_file)
    saved = load_run(result.save("first"))
    assert len(saved.trades) > 10 and len(saved.predictions) > 1000
    assert_alike(saved, result)
    assert_alike(load_run(saved.save("second")), result)
    assert saved.luck()["verdict"] == result.luck()["verdict"]
    figure = saved.plot()
    assert figure.axes[0].lines[1].get_ydata().max() == result.equity["equity"].max()
    with pytest.raises(InputError, match="makes it again"):
        saved.importance()
    again = run("first")
    assert again.trades.equals(result.trades) and again.description["models"]["SYNTH"]["reused"]


@pytest.mark.parametrize("lots", [0.2, None])
def test_partial_exits_odd_texts_and_no_trades_survive_saving(lots):
    class Halves(Strategy):
        def on_bar(self, ctx):
            if lots and ctx.index % 50 == 0:
                ctx.buy(
                    lots, take=[(5, 0.5)], sl_points=30, tp_points=30, tag=["=1", "NA", "07"][ctx.index % 3]
                )

    result = run(Halves, {"EURUSD": trending(3)})
    assert len(result.positions) < len(result.trades) or not lots
    assert_alike(load_run(result.save("run")), result)


def test_a_folder_of_the_first_release_loads():
    saved = load_run(Path(__file__).with_name("format_1") / "run")
    assert (len(saved.positions), saved.metrics["net_profit"]) == (6, -3.4)
    assert saved.positions["profit"].sum() == pytest.approx(-3.4) and saved.predictions.empty
    assert saved.plot()._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="not a finished run folder"):
        load_run("absent")


def test_keywords_change_a_run_file_and_keep_its_other_keys(run_file, command):
    result = run(Path(run_file), params={"hold": 3}, costs={"spread": 2})
    params = result.description["settings"]["params"]
    assert (params["window"], params["hold"]) == (8, 3)
    assert command("run", run_file, "--set", "params.hold=3", "costs.spread=2", "--out", "out")[0] == 0
    assert load_run("out").trades.equals(result.trades)
    with pytest.raises(InputError, match="Did you mean 'costs'"):
        run(run_file, cost={"spread": 2})
    with pytest.raises(InputError, match=r"absent\.yaml"):
        run("absent.yaml")


def test_a_loaded_run_stays_itself_whatever_becomes_of_its_folder():
    bars = {"EURUSD": trending(3)}
    first, second = run(Momentum, bars), run(CoinFlip, bars)
    saved, page = load_run(first.save("run")), Path("run/report.html").read_bytes()
    second.save("run")
    assert_alike(load_run(saved.save("copy")), first)
    shutil.rmtree("run")
    assert_alike(saved, first)
    assert (saved.save("run") / "report.html").read_bytes() == page
    assert set(compare(saved, second).table["net_profit"]) == {
        one.metrics["net_profit"] for one in (first, second)
    }
