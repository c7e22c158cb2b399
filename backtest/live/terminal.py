"""A MetaTrader 5 terminal that the user has started and logged in to. Its times are the server's wall clock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from backtest.data.clock import DAY, HOUR, MINUTE, SECOND, check_zone, local_to_utc, stamp
from backtest.errors import InputError
from backtest.live.bars import Rows

# Each divides the next.
TIMEFRAMES = {
    MINUTE: 1,
    5 * MINUTE: 5,
    15 * MINUTE: 15,
    30 * MINUTE: 30,
    HOUR: 16385,
    4 * HOUR: 16388,
    DAY: 16408,
}
MOST_BARS = 50_000  # that one call is known to give
CLOCK_ERROR = 5 * MINUTE  # between this machine and the server
_DEMO, _HEDGING = 0, 2
_NO_AUTOMATIC_TRADING, _LINK = -8, -10000  # the codes of a broken link are this and below
TIMEOUT, INVALID = 10012, 10013


class Halt(InputError):
    """Trading cannot safely go on."""


class Disconnected(Exception):
    """The terminal gave no answer, which says nothing about the account."""


def now() -> int:
    return round(time.time() * SECOND)


class Terminal:
    def __init__(self, package: Any, zone: str) -> None:
        self._package, self.zone = package, check_zone(zone)
        self._first = self.account()
        self.server = self._first.server

    def ask(self, function: str, *arguments: Any) -> Any:
        if (answer := getattr(self._package, function)(*arguments)) is None:
            raise Disconnected(f"{function}: {self._package.last_error()}")
        return answer

    def account(self) -> Any:
        if not self.ask("terminal_info").connected:
            raise Disconnected("the terminal has lost its server")
        return self.ask("account_info")

    def reconnect(self) -> None:
        if self._package.terminal_info() is None:
            self._package.initialize()

    @property
    def name(self) -> str:
        return f"{self._first.login} at {self._first.server}"

    @property
    def mode(self) -> str:
        return "hedging" if self._first.margin_mode == _HEDGING else "netting"

    def check_same_account(self) -> Any:
        """A person can switch accounts underneath us."""
        account = self.account()
        if (name := f"{account.login} at {account.server}") != self.name:
            raise Halt(f"The terminal has switched from the account {self.name} to {name}.")
        return account

    def check_may_trade(self, real: bool) -> None:
        account, terminal = self.check_same_account(), self.ask("terminal_info")
        if account.trade_mode != _DEMO and not real:
            raise Halt(f"The account {self.name} is not a demo account. To trade real money, add --real.")
        if not terminal.trade_allowed or terminal.tradeapi_disabled:
            raise Halt(
                "Automatic trading is off in the terminal. Switch on Algo Trading, and allow the Python API."
            )
        if not (account.trade_allowed and account.trade_expert):
            raise Halt(f"The broker does not allow automatic trading on the account {self.name}.")

    def symbol(self, name: str) -> Any:
        if not self._package.symbol_select(name, True):
            raise InputError(
                f"The terminal has no symbol {name}. Use its name in Market Watch, with any suffix."
            )
        return self.ask("symbol_info", name)

    def has_symbol(self, name: str) -> bool:
        return bool(self._package.symbol_select(name, True))

    def send(self, request: dict[str, Any]) -> tuple[int, int]:
        """The return code, and the ticket of the order."""
        if (result := self._package.order_send(request)) is not None:
            return int(result.retcode), int(result.order)
        if (code := self._package.last_error()[0]) == _NO_AUTOMATIC_TRADING:
            raise Halt("Automatic trading is off in the terminal. Switch on Algo Trading.")
        return INVALID if code == -2 else TIMEOUT, 0

    def utc(self, milliseconds: int) -> int:
        local = int(milliseconds) * 1000
        return local - _ahead(self.zone, local - local % (30 * MINUTE))

    def rows(self, rates: Any, point: float) -> Rows:
        times = local_to_utc(rates["time"].astype(np.int64) * SECOND, self.zone)
        columns = {name: rates[name].astype(float) for name in ("open", "high", "low", "close")}
        rest = {"volume": rates["tick_volume"].astype(float), "spread": (rates["spread"] * point).round(12)}
        # Where the clocks go back, an hour's times come twice.
        later = times > np.maximum.accumulate(np.append(0, times[:-1]))
        return {name: values[later] for name, values in ({"time": times} | columns | rest).items()}

    def wrong_clock(self, tick: Any) -> Halt:
        seen, hours = self.utc(tick.time_msc), (tick.time_msc * 1000 - now()) / HOUR
        return Halt(
            f"In the time zone {self.zone}, the newest tick is from {stamp(seen):%Y-%m-%d %H:%M} UTC, and it is "
            f"{stamp(now()):%Y-%m-%d %H:%M}. The server's clock seems to be UTC{hours:+.1f}. "
            "Name its zone with --timezone, or set this machine's clock."
        )


@lru_cache(maxsize=16)
def _ahead(zone: str, local: int) -> int:
    return local - int(local_to_utc(np.array([local]), zone)[0])


@contextmanager
def open_terminal(zone: str) -> Iterator[Terminal]:
    try:
        package = import_module("MetaTrader5")
    except ModuleNotFoundError:
        raise InputError(
            'This needs the `mt5` extra, which exists only for Windows. In the project\'s folder: pip install ".[mt5]"'
        ) from None
    if not package.initialize():
        raise InputError(
            f"No MetaTrader 5 terminal answers ({package.last_error()[1]}). Start it, and log in."
        )
    try:
        yield Terminal(package, zone)
    except Disconnected as error:
        raise InputError(f"The terminal is not connected ({error}). Log in, and try again.") from None
    finally:
        package.shutdown()
