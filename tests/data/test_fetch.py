"""Against a server on loopback that answers as the services do."""

import hashlib
import io
import json
import threading
import zipfile
from contextlib import nullcontext
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, load_bars
from backtest.data.check import PRICES
from backtest.data.fetch.download import fetch_bars
from backtest.data.fetch.feed import FetchError, Piece

pytest.importorskip("dukascopy_downloader")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        """A path's replies come in turn, and the last repeats. A number is a status."""
        self.server.asked.append(self.path)
        replies = self.server.replies.get(self.path, [404])
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        self.send_response(reply if isinstance(reply, int) else 200)
        self.end_headers()
        self.wfile.write(b"" if isinstance(reply, int) else reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda _: None)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies, server.asked = {}, []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def fetch(server, symbol, start, end):
    span, url = (
        Piece(date.fromisoformat(start), date.fromisoformat(end)),
        f"http://127.0.0.1:{server.server_port}",
    )
    return fetch_bars(symbol, span, Path("datasets"), lambda *_: nullcontext(lambda _: None), url=url)


def serve_dukascopy(server, bars):
    for day, rows in bars.groupby(bars.index.normalize()):
        for side, spread in [("BID", 0), ("ASK", 7)]:
            minutes = (rows.index - day) // pd.Timedelta("1min")
            reply = {"timestamp": day.timestamp() * 1000, "multiplier": 1e-5, "shift": 60000}
            reply |= {"times": np.diff(minutes, prepend=0).tolist(), "volumes": rows["volume"].tolist()}
            for name in PRICES:
                points = np.rint(rows[name].to_numpy() * 1e5).astype(int) + spread
                reply |= {name: points[0] / 1e5, f"{name}s": np.diff(points, prepend=points[0]).tolist()}
            server.replies[minutes_path(day, side)] = [json.dumps(reply).encode()]


def minutes_path(day, side="BID"):
    return f"/v1/candles/minute/EUR-USD/{side}/{day.year}/{day.month}/{day.day}"


def serve_binance(server, bars, period, label, pair="BTCUSDT"):
    lines = [
        f"{time.value // 10**6},{','.join(map(str, bar))},{time.value // 10**6},1,1,1,1,0"
        for time, *bar in bars.itertuples()
    ]
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(f"{pair}-1m-{label}.csv", "\n".join(lines))
    path = f"/data/spot/{period}/klines/{pair}/1m/{pair}-1m-{label}.zip"
    server.replies[path] = [content.getvalue()]
    server.replies[f"{path}.CHECKSUM"] = [
        f"{hashlib.sha256(content.getvalue()).hexdigest()}  name.zip".encode()
    ]
    return path


def test_fx_comes_with_its_spread_and_a_second_span_adds_to_the_first(server, bars):
    serve_dukascopy(server, bars)
    server.replies[minutes_path(date(2024, 1, 16))].insert(0, 503)
    fetch(server, "eur/usd", "2024-01-17", "2024-01-18")
    path, _, empty = fetch(server, "EURUSD", "2024-01-16", "2024-01-17")
    pd.testing.assert_frame_equal(load_bars(path), bars.assign(spread=0.00007))
    assert (path, empty) == (Path("datasets/EURUSD_M1.parquet"), [])


def test_an_empty_weekday_is_retried_reported_and_asked_for_again(server, bars):
    serve_dukascopy(server, bars)
    server.replies[lost := minutes_path(date(2024, 1, 17))][:0] = [b'{"times": []}'] * 2
    assert fetch(server, "EURUSD", "2024-01-16", "2024-01-18")[1:] == (120, [date(2024, 1, 17)])
    assert server.asked.count(lost) == 2
    server.asked.clear()
    assert fetch(server, "EURUSD", "2024-01-16", "2024-01-18")[1:] == (300, [])
    assert server.asked == [lost, lost.replace("BID", "ASK")]


def test_a_failure_writes_no_bars_and_the_next_fetch_resumes(server, bars):
    serve_dukascopy(server, bars)
    server.replies[minutes_path(date(2024, 1, 17))][:0] = [500] * 5
    with pytest.raises(FetchError, match="2024-01-17"):
        fetch(server, "EURUSD", "2024-01-16", "2024-01-18")
    assert not list(Path("datasets").glob("*.parquet"))
    assert fetch(server, "EURUSD", "2024-01-16", "2024-01-18").rows == 300
    assert server.asked.count(minutes_path(date(2024, 1, 16))) == 1


def test_crypto_is_held_to_its_checksum(server, bars):
    path = serve_binance(server, bars, "monthly", "2024-01")
    server.replies[path][:0] = [b"damaged"] * 3 + [429, b"damaged"]
    with pytest.raises(FetchError, match="checksum"):
        fetch(server, "BTCUSD", "2024-01-01", "2024-02-01")
    pd.testing.assert_frame_equal(load_bars(fetch(server, "BTCUSD", "2024-01-01", "2024-02-01").path), bars)


def test_a_month_not_yet_archived_comes_by_the_day(server, bars):
    serve_binance(server, bars[:120], "daily", "2024-01-16")
    _, rows, empty = fetch(server, "BTCUSD", "2024-01-01", "2024-02-01")
    assert (rows, len(empty)) == (120, 30)


def test_refusals_come_before_any_request(server, bars):
    Path("datasets").mkdir()
    bars.to_parquet("datasets/EURUSD_M1.parquet")
    for symbol, end, message in [
        ("EURUSD", "2024-01-18", "bars from elsewhere"),
        ("GBPUSD", "2024-01-16", "--from must be before"),
        ("AAPL", "2024-01-18", "not an FX pair"),
    ]:
        with pytest.raises(InputError, match=message):
            fetch(server, symbol, "2024-01-16", end)
    assert server.asked == []


def test_a_symbol_that_the_service_lacks_costs_two_requests_a_month(server):
    with pytest.raises(InputError, match="no bars for NOPEUSD from 2020-01-01 to 2021-01-01"):
        fetch(server, "NOPEUSD", "2020-01-01", "2021-01-01")
    assert len(server.asked) == 11 * 2 + 1 + 31


def test_days_that_a_months_file_lacks_come_from_their_own(server, bars):
    serve_binance(server, bars[:150], "monthly", "2024-01")
    assert fetch(server, "BTCUSD", "2024-01-01", "2024-02-01").rows == 150
    serve_binance(server, bars[120:], "daily", "2024-01-17")
    pd.testing.assert_frame_equal(load_bars(fetch(server, "BTCUSD", "2024-01-01", "2024-02-01").path), bars)


def test_a_coin_that_was_listed_late_has_its_bars(server, bars):
    serve_binance(server, bars, "monthly", "2024-01")
    _, rows, empty = fetch(server, "BTCUSD", "2023-06-01", "2024-02-01")
    assert (rows, len(empty)) == (300, 243)


def test_a_missing_checksum_stops_nothing(server, bars):
    del server.replies[serve_binance(server, bars[:9], "monthly", "2024-01") + ".CHECKSUM"]
    del server.replies[serve_binance(server, bars[:120], "daily", "2024-01-16") + ".CHECKSUM"]
    serve_binance(server, bars[120:], "daily", "2024-01-17")
    pd.testing.assert_frame_equal(load_bars(fetch(server, "BTCUSD", "2024-01-01", "2024-02-01").path), bars)


@pytest.mark.parametrize(("symbol", "pair"), [("BTCFDUSD",) * 2, ("BTCTUSD",) * 2, ("DOTUSD", "DOTUSDT")])
def test_only_a_plain_dollar_becomes_usdt(server, bars, symbol, pair):
    serve_binance(server, bars[:120], "daily", "2024-01-16", pair)
    assert fetch(server, symbol, "2024-01-16", "2024-01-17").rows == 120
