"""FX and metals from Dukascopy's JSON feed. The library paces the requests and retries them."""

import time

import pandas as pd
from dukascopy_downloader import ApiError, DukascopyClient, TooLateError, UnknownInstrumentError
from dukascopy_downloader.decode import decode_candles
from dukascopy_downloader.timeframes import Chunk

from backtest.data.fetch.feed import FetchError, Piece
from backtest.data.parse.quotes import with_spread
from backtest.errors import InputError

_SATURDAY = 5
_REQUESTS_A_SECOND, _ATTEMPTS = 4, 5
_PAUSE = 1.0  # seconds, before an empty day is asked for again


class Dukascopy:
    name = "dukascopy"

    def __init__(self, pair: str, url: str | None) -> None:
        self.code = f"{pair[:3]}-{pair[3:]}"
        self.client = DukascopyClient(url or "https://jetta.dukascopy.com", _REQUESTS_A_SECOND, _ATTEMPTS)

    def pieces(self, span: Piece) -> list[Piece]:
        return [day for day in span.days() if day.start.weekday() != _SATURDAY]

    def download(self, piece: Piece) -> pd.DataFrame:
        if (bars := self._both_sides(piece)).empty:
            time.sleep(_PAUSE)
            return self._both_sides(piece)
        return bars

    def close(self) -> None:
        self.client.close()

    def _both_sides(self, piece: Piece) -> pd.DataFrame:
        bids, asks = self._side(piece, "BID"), self._side(piece, "ASK")
        if bids.empty or asks.empty:
            return pd.DataFrame()
        filler = (bids["volume"] == 0) & (bids["high"] == bids["low"])  # a minute without a tick
        return with_spread(bids[~filler], asks)

    def _side(self, piece: Piece, side: str) -> pd.DataFrame:
        start, end = (pd.Timestamp(day, tz="UTC") for day in piece)
        path = Chunk("m1", start, end).url_path(self.code, side)
        try:
            return self.client.get_json(path, lambda reply: decode_candles(reply, start, end)).set_index(
                "time"
            )
        except UnknownInstrumentError:
            raise InputError(f"Dukascopy has no instrument {self.code}.") from None
        except (ApiError, OSError) as error:
            if isinstance(error, TooLateError) or getattr(error, "status", None) == 404:
                return pd.DataFrame()
            raise FetchError(f"Dukascopy failed for {piece.start}: {error}") from None
