import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.learning.small import DUET

ROOT = Path(__file__).parents[2]
SHORT = ["--set", "data.synth={start: 2024-12-23, end: 2025-01-08}"]


@pytest.fixture(autouse=True)
def examples(command):
    assert command("init")[0] == 0


def read(path):
    return json.loads(Path(path).read_text())


def test_the_main_job_falls_back_to_synth_and_says_so(command):
    status, output, errors = command(
        "run", "strategies/duet.yaml", *SHORT, f"params={json.dumps(DUET)}", "--out", "run"
    )
    assert status == 0
    assert "SYNTH" in errors.splitlines()[0]
    assert "SYNTH" in output.splitlines()[0]
    assert read("run/run.json")["synthetic"] is True
    assert set(pd.read_csv("run/trades.csv")["symbol"]) <= {"SYNTH"}
    assert [path.name for path in Path("nets/duet").iterdir()] == ["SYNTH"]


def test_real_bars_are_used_when_they_are_there(command, fortnight):
    fortnight.to_parquet("datasets/EURUSD_M1.parquet")
    assert (
        command(
            "run", "strategies/cross.yaml", "--set", "test=null", "--set", "costs.spread=8", "--out", "run"
        )[0]
        == 0
    )
    description, trades = read("run/run.json"), pd.read_csv("run/trades.csv")
    assert (description["synthetic"], description["settings"]["costs"]["spread"]) == (False, 8)
    assert trades["profit"].sum() == pytest.approx(read("run/metrics.json")["net_profit"])


@pytest.mark.parametrize("name", ["breakout", "hold", "lstm"])
def test_the_examples_run(command, name):
    assert command("run", f"strategies/{name}.yaml", *SHORT, "--out", "run")[0] == 0
    assert read("run/metrics.json")["trades"] >= (name != "lstm")


@pytest.mark.parametrize("kind", ["on_bar", "signals", "neural", "replay"])
def test_new_writes_a_strategy_that_runs_and_overwrites_nothing(command, kind):
    assert command("new", "my-idea", "--kind", kind)[0] == 0
    assert command("run", "strategies/my_idea.yaml", *SHORT)[0] == 0
    assert len(list(Path("reports").glob("my_idea-*/report.html"))) == 1
    assert command("new", "my_idea", "--kind", kind)[0] == 2


def test_init_keeps_what_is_there(command):
    Path("strategies/duet.yaml").write_text("mine")
    command("init")
    assert Path("strategies/duet.yaml").read_text() == "mine"


def test_train_and_walk_forward(command):
    status, output, _ = command(
        "train", "strategies/gru.yaml", *SHORT, "version=final", "test=null", "train=null"
    )
    assert (status, Path(output.split()[-1])) == (0, Path("nets/gru/SYNTH/final"))
    status, _, errors = command("run", "strategies/gru.yaml", *SHORT, "version=final")
    assert (status, "overlaps" in errors) == (2, True)
    assert command("walk-forward", "strategies/cross.yaml", *SHORT, "--out", "run")[0] == 0
    assert len(read("run/run.json")["folds"]) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.yaml"], "no file missing.yaml"),
        (["strategies/duet.yaml", "--data", "missing.parquet"], "missing.parquet"),
        (["strategies/duet.yaml", "--set", "data.stand_in=null"], "no bars for EURUSD"),
        (["strategies/duet.yaml", "--set", "acount.deposit=5"], "Did you mean 'account'"),
        (["strategies/duet.yaml", "--set", "params.epoch=5"], "Did you mean 'epochs'"),
        (["strategies/duet.yaml", "--set", "strategy=dute"], "Did you mean 'duet'"),
        (["strategies/duet.yaml", "--set", "costs.spread=-1"], "costs.spread"),
        (["strategies/duet.yaml", *SHORT, "test={start: 2030-01-01}"], "empty"),
        (["strategies/duet.yaml", *SHORT, "test.start=2024-12-30"], "overlaps"),
        (["strategies/cross.yaml", *SHORT, "costs.spread={EURUDS: 3}"], "EURUDS"),
        (["strategies/cross.yaml", "--set", "strategy=cross.py:Crass"], "Did you mean 'Cross'"),
    ],
)
def test_a_users_fault_is_one_message_and_status_2(command, arguments, message):
    status, output, errors = command("run", *arguments)
    assert (status, output) == (2, "")
    assert message in errors.splitlines()[-1]
    assert not list(Path("reports").iterdir())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "1 / (ctx.index - 2000)",
            "4, in on_bar: ZeroDivisionError: division by zero (at the SYNTH bar of 2024-12-24 09:20",
        ),
        ("ctx.buy(lots=-1)", "bad.py, line 4, in on_bar: `lots` should be above zero"),
        ("if", "bad.py, line 4: SyntaxError"),
    ],
)
def test_an_error_in_a_users_class_points_at_their_line(command, body, message):
    Path("bad.py").write_text(
        f"from backtest import Strategy\nclass Bad(Strategy):\n    def on_bar(self, ctx):\n        {body}\n"
    )
    Path("bad.yaml").write_text("strategy: bad.py:Bad\ndata: {symbols: [SYNTH]}")
    status, _, errors = command("run", "bad.yaml", *SHORT)
    assert (status, message in errors, "Traceback" in errors) == (2, True, False)


def test_a_rule_strategy_never_imports_torch():
    script = f"import sys; sys.path.insert(0, {str(ROOT)!r}); sys.modules['torch'] = None\n"
    script += "from backtest.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", script, "run", "strategies/cross.yaml", *SHORT], check=True)
    assert list(Path("reports").glob("*/report.html"))


def test_a_portfolio_names_its_members(command):
    status, output, _ = command("run", "strategies/portfolio.yaml", *SHORT, "--out", "run")
    assert status == 0
    assert output.startswith("cross + breakout on SYNTH M1, M5")
    assert set(pd.read_csv("run/trades.csv")["strategy"]) == {"cross", "breakout"}
    assert (
        "in their run files" in command("run", "strategies/portfolio.yaml", "--set", "data.timeframe=H1")[2]
    )


def test_a_challenge_writes_its_page_and_withholds_belief_without_the_check(command):
    terms = ["rules={profit_target: 2, total_loss: 200}", "check=false"]
    status, output, _ = command(
        "challenge", "strategies/cross.yaml", *SHORT, *terms, "--every", "1D", "--out", "tried"
    )
    table, figures = pd.read_csv("tried/challenge.csv"), read("tried/challenge.json")
    assert status == 0
    assert output.startswith(f"Passed {table['passed'].sum()} of")
    assert 0 < figures["pass_rate"] <= figures["interval"][1]
    assert "The look-ahead check was off" in Path("tried/challenge.html").read_text("utf-8")
