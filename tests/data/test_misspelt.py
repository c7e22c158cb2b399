from pathlib import Path

import pytest

from backtest import InputError, run
from tests.data.holder import Idle


def with_entries(text, bars, symbol="EURUSD"):
    Path("datasets").mkdir(exist_ok=True)
    Path("datasets/instruments.yaml").write_text(text)
    return run(Idle, {symbol: bars})


@pytest.mark.parametrize(
    ("text", "symbol"),
    [
        ("EURUDS: {spread: 2}", "EURUSD"),
        ("erusd: {spread: 2}", "EURUSD.r"),
        ("EUURSD: {currency: USD, contract: 1000, spread: 2}", "EURUSD"),
        ("GLOD: {commission: 2}", "XAUUSD"),
        ("APPL: {commission: 2}", "AAPL"),
    ],
)
def test_a_misspelt_entry_is_refused(bars, text, symbol):
    with pytest.raises(InputError, match=f"instruments.yaml: .* Did you mean '{symbol}'"):
        with_entries(text, bars, symbol)


@pytest.mark.parametrize(
    "text",
    [
        "EURAUD: {spread: 2}\nCOCOA: {like: future}\nRIVN: {commission: 1}\n'*': {like: stock}",
        "EURUDS: {spread: 2}\nEURUSD: {}",
    ],
)
def test_other_symbols_entries_are_left_alone(bars, text, caplog):
    assert with_entries(text, bars).description["instruments"]["EURUSD"]["spread"] == 12
    assert not caplog.text


def test_a_like_name_may_be_real_if_it_has_bars_or_whole_terms(bars, caplog):
    with_entries("EURRSD: {currency: RSD, contract: 100000, spread: 2}", bars)
    assert "Did you mean 'EURUSD'" in caplog.text
    bars.to_csv("datasets/EURUDS.csv")
    with_entries("EURUDS: {spread: 2}", bars)


@pytest.mark.parametrize(
    "sections", [{"instruments": {"EURUDS": {"like": "EURUSD"}}}, {"data": {"stamp": {"EURUDS": "close"}}}]
)
def test_so_is_one_in_the_run_file(bars, sections):
    with pytest.raises(InputError, match="Did you mean 'EURUSD'"):
        run(Idle, {"EURUSD": bars}, **sections)
