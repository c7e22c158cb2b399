"""What a source of bars must do."""

from datetime import date, timedelta
from typing import NamedTuple, Protocol

import pandas as pd


class FetchError(RuntimeError):
    """The service failed, through no fault of the user's."""


class Piece(NamedTuple):
    """The UTC days that one download covers."""

    start: date
    end: date  # excluded

    def days(self) -> list["Piece"]:
        starts = (self.start + timedelta(day) for day in range((self.end - self.start).days))
        return [Piece(start, start + timedelta(1)) for start in starts]


class Feed(Protocol):
    name: str

    def pieces(self, span: Piece) -> list[Piece]:
        """Those in which the market trades."""

    def download(self, piece: Piece) -> pd.DataFrame:
        """Bid bars on a UTC index. Empty if the service has none."""

    def close(self) -> None: ...
