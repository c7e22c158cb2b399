import pytest

from backtest import InputError
from backtest.data.instruments import USERS_FILE, find_instrument, pairs_between


def test_built_in_terms_follow_the_name():
    assert find_instrument("eur/usd.r") == find_instrument("EURUSD")
    assert (find_instrument("GBPJPY").point, find_instrument("GBPJPY").currency) == (0.001, "JPY")
    assert [find_instrument(name).calendar for name in ("BTCUSDT", "BRK-B")] == ["crypto", "stocks"]
    with pytest.raises(InputError, match="US500 is not a known instrument"):
        find_instrument("US500")


def test_given_terms_go_over_the_users_file_and_that_over_ours():
    USERS_FILE.parent.mkdir()
    USERS_FILE.write_text("EURUSD: {spread: 3, commission: 2}")
    terms = find_instrument("EURUSD", {"eurusd": {"spread": 1}})
    assert (terms.spread, terms.commission, terms.contract) == (1, 2, 100_000)


def test_a_currency_converts_directly_or_through_the_dollar():
    assert pairs_between("JPY", "USD") == ["JPYUSD", "USDJPY"]
    assert {"EURJPY", "USDJPY", "EURUSD"} <= set(pairs_between("JPY", "EUR"))
