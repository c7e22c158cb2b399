"""Crypto from Binance's public archive of spot prices."""

import hashlib
import re
import tempfile
from pathlib import Path

import pandas as pd
import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from backtest.data.damage import PRICES
from backtest.data.fetch.feed import FetchError, Piece
from backtest.data.parse.options import ReadOptions
from backtest.data.read import read_files

_ATTEMPTS = 3  # at a file that arrives damaged
_RETRY = Retry(total=4, backoff_factor=1, status_forcelist=[429, 500, 502, 503, 504])  # heeds Retry-After
_TIMEOUT = 60


class Binance:
    name = "binance"

    def __init__(self, symbol: str, url: str | None) -> None:
        self.pairs = [re.sub("(?<!FD)USD$", "USDT", symbol)]
        # BTCTUSD is priced in TUSD and DOTUSD in dollars, which only the archive can tell.
        self.pairs += re.findall("^.{3,}[BT]USD$", symbol)
        self.url = (url or "https://data.binance.vision").rstrip("/")
        self.session = requests.Session()
        self.session.mount(self.url, HTTPAdapter(max_retries=_RETRY))

    def pieces(self, span: Piece) -> list[Piece]:
        """Whole months, and the days left over."""
        months: dict[tuple[int, int], list[Piece]] = {}
        for day in span.days():
            months.setdefault((day.start.year, day.start.month), []).append(day)
        wholes = [Piece(days[0].start, days[-1].end) for days in months.values()]
        return [one for month in wholes for one in ([month] if _is_month(month) else month.days())]

    def download(self, piece: Piece) -> pd.DataFrame:
        period, label = ("monthly", f"{piece.start:%Y-%m}") if _is_month(piece) else ("daily", piece.start)
        for pair in self.pairs:
            name = f"{pair}-1m-{label}.zip"
            if content := self._verified(f"{self.url}/data/spot/{period}/klines/{pair}/1m/{name}", piece):
                self.pairs = [pair]
                with tempfile.TemporaryDirectory() as folder:
                    (file := Path(folder, name)).write_bytes(content)
                    parts = read_files([file], ReadOptions())
                return pd.concat(rows.frame[[*PRICES, "volume"]] for rows in parts)
        return pd.DataFrame()

    def close(self) -> None:
        self.session.close()

    def _verified(self, url: str, piece: Piece) -> bytes | None:
        """None if the archive has no such file, or a month's has no checksum. A day's is then held to the zip's own."""
        for _ in range(_ATTEMPTS):
            try:
                if (file := self.session.get(url, timeout=_TIMEOUT)).status_code == 404:
                    return None
                file.raise_for_status()
                if (checksum := self.session.get(f"{url}.CHECKSUM", timeout=_TIMEOUT)).status_code == 404:
                    return None if _is_month(piece) else file.content
                checksum.raise_for_status()
            except requests.exceptions.ChunkedEncodingError:  # cut short
                continue
            except requests.RequestException as error:
                raise FetchError(f"Binance's archive failed: {error}") from None
            if checksum.text.lower().startswith(hashlib.sha256(file.content).hexdigest()):
                return file.content
        raise FetchError(f"{url} did not match its checksum in {_ATTEMPTS} attempts.")


def _is_month(piece: Piece) -> bool:
    return piece.start.day == piece.end.day == 1
