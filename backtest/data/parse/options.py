"""What a user can say about a file that the file does not say itself."""

from datetime import date
from typing import Any, Literal

from pydantic import Field, field_validator

from backtest.data.clock import check_zone
from backtest.data.damage import MAX_JUMP
from backtest.data.left_out import as_dates
from backtest.data.parse.dates import DateOrder
from backtest.settings import Section

Stamp = Literal["open", "close"]
Side = Literal["bid", "ask"]
SpreadUnit = Literal["points", "price"]


class FileFormat(Section):
    """The settings that hold for every symbol of a run."""

    columns: list[str] | dict[str, str] | None = None  # ours in the file's order, or {ours: the file's}
    dates: DateOrder | None = None
    decimal: Literal[".", ","] | None = None
    spread_unit: SpreadUnit | None = None
    max_jump: float = Field(default=MAX_JUMP, gt=1)
    real_steps: tuple[date, ...] | Literal["all"] = ()  # the dates of lasting steps that are no split

    @field_validator("real_steps", mode="before")
    @classmethod
    def _as_dates(cls, dates: Any) -> Any:
        if dates == "all":
            return dates
        try:
            listed = dates if isinstance(dates, list | tuple) else str(dates or "").replace(",", " ").split()
            return tuple(date.fromisoformat(str(day)[:10]) for day in listed)
        except ValueError:
            raise ValueError(f"should be dates such as 2024-02-27, or all; not {dates!r}.") from None

    @field_validator("columns", mode="before")
    @classmethod
    def _from_one_line(cls, columns: Any) -> Any:
        if not isinstance(columns, str):
            return columns
        names = [name.strip() for name in columns.split(",")]
        if all("=" in name for name in names):
            return {ours.strip(): theirs for ours, _, theirs in (name.partition("=") for name in names)}
        return names


class ReadOptions(FileFormat):
    timezone: str | None = None  # of times that name no zone
    stamp: Stamp | None = None  # which end of a bar its time is
    side: Side | None = None
    leave_out: tuple[str, ...] = ()
    needed_until: int | None = None  # the end of a run's periods, after which damage does not refuse the bars

    _are_dates = field_validator("leave_out", mode="before")(as_dates)

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, name: str | None) -> str | None:
        return check_zone(name) if name else None

    def of_converted(self) -> "ReadOptions":
        """For bars that we have read before, whose prices and times are ours already."""
        kept = self.model_dump(include={"max_jump", "leave_out", "needed_until"})
        return ReadOptions(side="bid", stamp="open", spread_unit="price", real_steps="all", **kept)
