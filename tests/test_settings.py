from pathlib import Path
from typing import Literal

import pytest

from backtest import InputError, Strategy
from backtest.api.job import Job
from backtest.broker.terms import Account
from backtest.settings import parse, read_yaml

TEXT = "strategy: duet\ndata:\n  symbols: [EURUSD]\n"


def read(content):
    Path("run.yaml").write_bytes(content)
    return read_yaml(Path("run.yaml"))


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace(" ", "\xa0").encode(),
    ],
)
def test_a_file_as_editors_save_it_reads_the_same(content):
    assert read(content) == read(TEXT.encode())


def test_numbers_are_decimal():
    values = read(b"{leverage: 1:30, stop_out: 50%, deposit: 0100, swap: -1.5, offset: -3:30}")
    assert (values.pop("swap"), values.pop("offset")) == (-1.5, "-3:30")
    assert parse(Account, values) == Account(leverage=30, stop_out=50, deposit=100)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace("  ", "\t").encode(), "line 3: indent with spaces"),
        (f"{TEXT}data: {{}}".encode(), "line 4: 'data' is given twice"),
        (f"{TEXT}# caf\xe9".encode("cp1252"), "Save it as UTF-8"),
        (b"test: {start: 2025-02-30}", "day"),
        (b"- duet", "key: value"),
    ],
)
def test_a_fault_is_named(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_fixed_word_may_be_written_in_any_case():
    job = parse(
        Job,
        {
            "strategy": "Mine",
            "fills": "Best",
            "account": {"mode": "NETTING"},
            "walk_forward": {"mode": "Rolling"},
        },
    )
    assert (job.strategy, job.fills, job.account.mode, job.walk_forward.mode) == (
        "Mine",
        "best",
        "netting",
        "rolling",
    )
    with pytest.raises(InputError, match="'hedging' or 'netting', not 'Net'"):
        parse(Account, {"mode": "Net"})


def test_a_parameters_word_is_changed_only_where_nothing_else_can_be_meant():
    class Words(Strategy):
        days: tuple[Literal["Mon", "Tue"], ...] = ()
        sides: dict[str, Literal["long", "short"]] | None = None
        unit: Literal["m", "M"] = "m"
        name: Literal["auto"] | str = "auto"

    words = Words(days=["mon", "TUE"], sides={"Long": "Long"}, unit="M", name="AUTO")
    assert (words.days, words.sides, words.unit, words.name) == (
        ("Mon", "Tue"),
        {"Long": "long"},
        "M",
        "AUTO",
    )
