"""What many starts of a prop-firm challenge show, and the random entries to hold them against."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from backtest.broker.ledger import Ledger
from backtest.broker.market import Market, openings_of
from backtest.broker.records import Kind, Reason, Status, new_instructions, order_of_each
from backtest.data.clock import DAY, micros
from backtest.jit import Array

PASSED, UNFINISHED, TIME_LIMIT = "passed", "unfinished", "time_limit"
_Z = 1.96


@dataclass(frozen=True, eq=False)
class Attempts:
    table: pd.DataFrame  # start, end, days, outcome, passed, profit, trades

    @cached_property
    def counted(self) -> pd.DataFrame:
        """Without the starts that the bars cut short: those unfinished in less time than another took to end."""
        ended = self.table["outcome"] != UNFINISHED
        return self.table[
            ended | (self.table["days"] >= np.max(self.table["days"][ended].to_numpy(), initial=0))
        ]

    @property
    def pass_rate(self) -> float:
        return float(self.counted["passed"].mean())

    @property
    def independent_starts(self) -> float:
        """Starts that overlap share their luck. This is how many would fit end to end in the time that they cover."""
        starts, ends = (micros(pd.DatetimeIndex(self.counted[name])) for name in ("start", "end"))
        covered = np.maximum(ends - np.maximum(starts, np.maximum.accumulate(np.append(0, ends[:-1]))), 0)
        return float(len(starts) * covered.sum() / (ends - starts).sum())

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%, for the `pass_rate` of that many."""
        rate, spread = self.pass_rate, _Z**2 / self.independent_starts
        middle, half = rate + spread / 2, (spread * rate * (1 - rate) + spread**2 / 4) ** 0.5
        return max((middle - half) / (1 + spread), 0.0), min((middle + half) / (1 + spread), 1.0)

    @property
    def days_to_pass(self) -> float | None:
        """The median, in calendar days."""
        days = self.table["days"][self.table["passed"]]
        return float(days.median()) if len(days) else None

    @property
    def causes(self) -> dict[str, int]:
        """Why the counted starts that did not pass ended, the commonest first."""
        return self.counted["outcome"][~self.counted["passed"]].value_counts().to_dict()

    def __repr__(self) -> str:
        rate = "pass_rate={:.0%}, interval={:.0%} to {:.0%}".format(self.pass_rate, *self.interval)
        rest = f"starts={len(self.counted)}, days_to_pass={self.days_to_pass}, causes={self.causes}"
        return f"{type(self).__name__}({rate}, {rest})"


def attempts_table(rows: list[tuple[int, int, str, float, int]]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=["start", "end", "outcome", "profit", "trades"])
    table.insert(2, "days", ((table["end"] - table["start"]) / DAY).round(2))
    table.insert(4, "passed", table["outcome"] == PASSED)
    return table.assign(
        **{name: pd.to_datetime(table[name], unit="us", utc=True) for name in ("start", "end")}
    )


def random_copies(ledger: Ledger, market: Market, count: int, seed: int) -> list[Array]:
    """Instructions that open the ledger's positions, all moved by one random distance round the end of the period.

    Each keeps its side, its size or risk, its distances and its holding time. So only the timing is lost.
    """
    if not len(deals := ledger.logs.deals):
        return [new_instructions(0)]
    entries, span, copies = _as_market_orders(ledger, market), int(deals["bar"].max()) + 1, []
    repeats = len(market.time) // span + 2  # the account may have run out before the bars did
    for shift in np.random.default_rng(seed).integers(span, size=count):
        moved: Array = new_instructions(len(entries) * repeats).reshape(repeats, -1)
        moved[:] = entries
        moved["bar"] = (moved["bar"] + shift) % span + span * np.arange(-1, repeats - 1)[:, None]
        moved = moved.ravel()
        for symbol in np.unique(entries["symbol"]):
            own, openings = moved["symbol"] == symbol, openings_of(market, symbol)
            bars, held_for = moved["bar"][own], moved["max_bars"][own]
            # One that began before the symbol's first bar is held for the time that it has left.
            missed = np.maximum(openings[0] - bars, 0.0) * len(openings) // (openings[-1] - openings[0])
            gone = (bars < openings[0]) & (held_for <= missed)
            moved["bar"][own] = np.where(gone, -1, openings.take(openings.searchsorted(bars), mode="clip"))
            moved["max_bars"][own] -= missed.astype(np.int32)
        copies.append(moved[np.argsort(moved["bar"], kind="stable")])
    return copies


def still_held(copy: Array, market: Market, time: int) -> Array:
    """A copy's positions that are open at `time`, to be opened after that bar for the rest of their holding times."""
    first = market.time.searchsorted(time)
    earlier = copy[(copy["bar"] >= 0) & (copy["bar"] <= first)]
    for symbol in np.unique(earlier["symbol"]):
        own, openings = earlier["symbol"] == symbol, openings_of(market, symbol)
        following = min(int(openings.searchsorted(first, "right")), len(openings) - 1)
        earlier["max_bars"][own] -= following - openings.searchsorted(earlier["bar"][own])
        earlier["bar"][own] = openings[following]
    held = earlier[earlier["max_bars"] > 0]  # partial take-profits have their order's
    return held[np.argsort(held["bar"], kind="stable")]


def _as_market_orders(ledger: Ledger, market: Market) -> Array:
    """One for each position, at its largest size, with its partial take-profits."""
    logged, deals = ledger.logs.orders, ledger.logs.deals
    owners = logged[order_of_each(logged)]
    kept = (owners["kind"] == Kind.OPEN) & (owners["status"] == Status.DONE)
    kept[kept] = deals["label"][owners["ticket"][kept]] == owners["label"][kept]
    rows, orders, tickets = logged[kept], owners[kept], owners["ticket"][kept]
    held = pd.Series(np.where(deals["exit"], -1, 1) * deals["volume"]).groupby(deals["ticket"]).cumsum()
    largest, ends = np.zeros(len(deals)), np.zeros(len(deals), int)
    np.maximum.at(largest, deals["ticket"], held.to_numpy())
    np.maximum.at(ends, deals["ticket"], np.arange(len(deals)))
    first, last, takes = deals[tickets], deals[ends[tickets]], rows["kind"] == Kind.TAKE
    lots = first["side"] * largest[tickets] * market.contracts["lot_step"][first["symbol"]]
    fields = {name: rows[name] for name in ("symbol", "kind", "risk", "trail_points", "break_even")}
    for name in ("sl", "tp"):
        fields[f"{name}_points"] = np.where(first[name] > 0, np.abs(first[name] - first["price"]), 0)
    fields["tp_points"] = np.where(takes, rows["tp"], fields["tp_points"])
    stopped, held_for = np.isin(last["reason"], [Reason.SL, Reason.TP]), np.zeros(len(rows), int)
    for symbol in np.unique(first["symbol"]):
        own, openings = first["symbol"] == symbol, openings_of(market, symbol)
        opened, closed = (openings.searchsorted(one["bar"][own], "right") for one in (first, last))
        held_for[own] = np.maximum(closed - opened + stopped[own], 1)
    # One that its stops were sure to end is left to them.
    bracketed = stopped & (first["sl"] > 0) & ((first["tp"] > 0) | (orders["trail_points"] > 0))
    fields |= {"lots": np.where(takes, rows["lots"], lots), "max_bars": held_for * ~bracketed}
    return new_instructions(len(rows), bar=first["bar"], **fields)
