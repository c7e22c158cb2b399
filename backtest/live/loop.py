"""The one live loop: bars close, the strategies decide, and the account trades."""

import io
import pickle
from contextlib import suppress
from typing import Any, Protocol

import cloudpickle

from backtest.api.fitting import Fitted, FittedPortfolio
from backtest.engine.context import Context
from backtest.engine.history import History
from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy
from backtest.engine.venue import Venue
from backtest.live.bars import Chart, Moment, SeenBars
from backtest.live.followers import BarFollower, Follower, StepFollower, followers_of
from backtest.live.journal import Journal


class Account(Protocol):
    def venue(self, stage: Stage, chart: Chart, symbol: str) -> Venue: ...

    def close_bars(self, moment: Moment) -> None:
        """Let the venues show the account as it stood when the last bar closed."""

    def trade(self, moment: Moment) -> None:
        """Carry out what was sent, and whatever has fallen due."""


class Loop:
    def __init__(
        self,
        fitted: Fitted,
        stage: Stage,
        runtime: Runtime,
        seen: SeenBars,
        start: int,
        account: Account,
        warm_up: int | None,
        journal: Journal | None = None,
    ) -> None:
        """It decides on the bars that open from `start`. With a `journal`, it carries on from what that holds.

        Of `stage` it takes only the symbols, timeframes, terms and contracts.
        """
        self._seen, self._account, self._journal = seen, account, journal
        members = fitted.members.values() if isinstance(fitted, FittedPortfolio) else [fitted]
        placed = list[tuple[bool, int, int, Follower]]()
        for owner, (member, part) in enumerate(zip(members, stage.parts, strict=True)):
            chart = Chart(seen, part, start, warm_up)
            venues = {symbol: account.venue(part, chart, symbol) for symbol in part.symbols}
            for one in followers_of(member, chart, venues, runtime):
                looks = isinstance(one, BarFollower | StepFollower)
                placed.append((looks, owner, part.symbols.index(next(iter(one.venues))), one))
        # The journal numbers them in the order in which their symbols were given.
        self._keys = {
            one[-1]: f"memory {number}" for number, one in enumerate(sorted(placed, key=lambda one: one[:3]))
        }
        # As in a backtest, members decide in their order, and their symbols by name.
        self.followers = [one[-1] for one in sorted(placed, key=lambda one: (one[1], min(one[-1].venues)))]
        for follower, key in self._keys.items():
            if journal and (kept := journal.kept(key)):
                follower.memory = _recalled(kept, follower)

    def step(self, moment: Moment) -> None:
        for symbol, rows in moment.closed.items():
            self._seen.add(symbol, rows)
            if self._journal:
                self._journal.add_bars(symbol, rows)
        if moment.closed or moment.opened:
            self._account.close_bars(moment)
        for follower in self.followers if moment.opened else ():
            follower.decide(moment)
            if self._journal:
                self._journal.keep(self._keys[follower], _remembered(follower))
        self._account.trade(moment)


def _remembered(follower: Follower) -> bytes:
    """What cannot be pickled, such as an open connection, is left to the strategy's own start."""
    venues = {id(venue): symbol for symbol, venue in follower.venues.items()}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            if isinstance(value, Context | History | Stage) or "_scope" in _attributes(value):
                raise pickle.PicklingError
            return venues.get(id(value))

    memory = {}
    for name, value in follower.remember().items():
        with suppress(Exception):
            Pickler(file := io.BytesIO()).dump(value)
            memory[name] = file.getvalue()
    return pickle.dumps(memory)


def _attributes(value: object) -> dict[str, Any]:
    return vars(value) if isinstance(value, Strategy) else {}


def _recalled(kept: bytes, follower: Follower) -> dict[str, Any]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, symbol: str) -> Venue:
            return follower.venues[symbol]

    return {name: Unpickler(io.BytesIO(value)).load() for name, value in pickle.loads(kept).items()}
