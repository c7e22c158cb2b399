import pytest

from backtest import run
from backtest.cli.summary import print_summary
from tests.reports.runs import CoinFlip, as_walk_forward_of_a_model
from tests.reports.tester import report_rows, with_results, write_report

_SYNTH = "data: {symbols: [SYNTH], synth: {start: 2024-03-04, end: 2024-03-16}}"


def test_run_files_are_run_and_one_that_cannot_be_is_left_out(command, workspace):
    for name, text in {
        "flip": f"strategy: tests.reports.runs:CoinFlip\n{_SYNTH}",
        "trend": f"strategy: tests.reports.runs:Momentum\n{_SYNTH}",
        "stocks": "strategy: tests.reports.runs:Momentum\ndata: {symbols: [AAPL]}",
    }.items():
        (workspace / f"{name}.yaml").write_text(text)
    status, out, errors = command("compare", "*.yaml", "--set", "costs.spread=1")
    assert status == 0
    assert "has the highest Sharpe ratio" in out
    assert "Left out: stocks.yaml" in out
    assert "no bars for AAPL" in errors
    page = next(workspace.glob("reports/compare-*.html")).read_text("utf-8")
    assert "no bars for AAPL" in page
    assert "run flip.yaml --set costs.spread=1" in next(workspace.glob("reports/flip-*/run.json")).read_text()

    status, out, errors = command("compare", "reports/*", "--out", "again.html")
    assert (status, errors, out.count("\n  flip "), out.count("\n  trend ")) == (0, "", 1, 1)
    assert command("compare", "stocks.yaml")[0] == 2


def test_one_set_takes_several_changes_and_default_folders_are_named_by_them(command, workspace):
    (workspace / "flip.yaml").write_text(f"strategy: tests.reports.runs:CoinFlip\n{_SYNTH}")
    for every in (30, 90):
        assert command("compare", "flip.yaml", "--set", "params.seed=3", f"params.every={every}")[0] == 0
    (workspace / "reports/notes").mkdir()
    (workspace / "reports/todo.txt").write_text("mine")
    robot = write_report(workspace / "lots=1.html", with_results(report_rows()))
    status, out, errors = command("compare", *workspace.glob("reports/[!.]*"), robot.name)
    heading, *rows = (line.split() for line in out.splitlines()[:4])
    assert (status, heading[:3]) == (0, ["Run", "every", "Return"])
    assert sorted(row[:3] for row in rows[:2]) == [["flip", "every=30", "30"], ["flip", "every=90", "90"]]
    assert {"1.13*", "64.79%*"} <= set(rows[2])
    assert "* As MetaTrader prints it" in out
    assert (out.count("Left out: "), "notes is not a finished run folder" in errors) == (2, True)
    assert command("compare", "flip.yaml", robot.name, "--set", "seed=1")[1].count("\n  Robot ") == 1


def test_a_walk_forward_prints_its_folds_and_can_be_compared(command, fortnight, capsys):
    result = as_walk_forward_of_a_model(run(CoinFlip, {"EURUSD": fortnight}))
    print_summary(result, result.save("folds"))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Walk-forward in 2 folds", "Direction accuracy 52.3%", "IC 0.031"} <= set(lines)
    assert not any(line.startswith("Rank IC") for line in lines)
    assert any(line.startswith("1 none 2024-03-04 to 2024-03-15") for line in lines)
    assert any(line.startswith("Total 2024-03-04 to 2024-03-15") for line in lines)
    assert any(line.startswith("Verdict: ") for line in lines)
    status, out, _ = command("compare", "folds")
    assert (status, out.split("\n")[1].split()[0]) == (0, "folds")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "no file or folder nowhere"),
        (["."], "not a finished run folder"),
        (["notes.txt"], "not a run folder, a run file"),
        (["robot.html", "--out", "robot.html"], "robot.html already exists"),
        (["robot.html", "--out", "notes.txt/page.html"], "Cannot write in notes.txt"),
        (["robot.html", "--set", "seed=1"], "none of these is one"),
    ],
)
def test_a_fault_is_one_message(command, workspace, arguments, words):
    robot = write_report(workspace / "robot.html", report_rows()).read_bytes()
    (workspace / "notes.txt").write_text("mine")
    status, _, errors = command("compare", *arguments)
    assert (status, errors.count("\n")) == (2, 1)
    assert words in errors
    assert (workspace / "robot.html").read_bytes() == robot
