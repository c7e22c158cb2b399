"""No command and no `save` overwrites a file that is not an earlier one of its own kind."""

from pathlib import Path

import pytest

from backtest import InputError, challenge, compare, run
from tests.reports.runs import CoinFlip

RULES = {"profit_target": "1%", "total_loss": "1%"}


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["challenge", "--out", "out"], "challenge.csv"),
        (["challenge", "--out", "out"], "challenge.json"),
        (["challenge", "--out", "out"], "challenge.html"),
        (["compare", "--out", "out/page.html"], "page.html"),
        (["predict", "--out", "out/answer.json"], "answer.json"),
        (["run", "--out", "out", "--tear-sheet"], "tearsheet.html"),
    ],
)
def test_a_command_refuses_before_it_does_any_work(command, arguments, name):
    Path("never.py").write_text(
        "from backtest import Strategy\nclass Never(Strategy):\n    def signals(self, bars): raise RuntimeError"
    )
    Path("never.yaml").write_text(
        "strategy: never.py:Never\nrules: {profit_target: 1%}\ndata: {symbols: [SYNTH], synth: {end: 2024-01-04}}"
    )
    Path("out").mkdir()
    (mine := Path("out", name)).write_text("mine")
    status, _, errors = command(*arguments, "never.yaml")
    assert (status, f"{name} already exists" in errors) == (2, True)
    assert ([*Path("out").iterdir()], mine.read_text()) == ([mine], "mine")


def test_saving_replaces_only_what_is_of_the_same_kind(fortnight):
    bars = {"EURUSD": fortnight}
    attempts, comparison = challenge(CoinFlip, bars, rules=RULES), compare(run(CoinFlip, bars))
    for _ in range(2):
        attempts.save("out")
        comparison.save("other/challenge.html")
    with pytest.raises(InputError, match="not an earlier comparison"):
        comparison.save("out/challenge.html")
    with pytest.raises(InputError, match="not an earlier challenge"):
        attempts.save("other")
    assert [file.name for file in Path("other").iterdir()] == ["challenge.html"]
