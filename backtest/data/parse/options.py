"""What a user can say about a file that the file does not say itself."""

from typing import Any, Literal

from pydantic import Field, field_validator

from backtest.data.damage import MAX_JUMP
from backtest.data.parse.dates import DateOrder
from backtest.data.zones import find_zone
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

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, name: str | None) -> str | None:
        return name if name and find_zone(name) else None
