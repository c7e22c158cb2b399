"""One seeded run under every fault, and what must hold of it."""

import tempfile
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

from backtest import InputError, Strategy, simulate_bars
from backtest.live.bookkeeper import stored_holdings
from backtest.live.journal import Journal, reading
from tests.live.fake_terminal import FakeTerminal, Faults, Killed
from tests.live.sessions import MAGIC, started

HISTORY, BUSY, CALM = 40, 16, 12  # bars
FAULTS = {"requote": 0.15, "partial": 0.15, "timeout": 0.1, "silent": 0.12, "late": 0.06, "lagging": 0.1}
FAULTS |= {"outage": 0.04, "by_hand": 0.06, "kill": 0.001, "kill_when_sending": 0.015}


class Busy(Strategy):
    """It does all that a strategy can, by chance. Each position has a stop-loss and a time to leave."""

    seed: int = 0
    until: int = 0

    def on_bar(self, ctx):
        random = np.random.default_rng([self.seed, ctx.index])
        order, choice = ctx.buy if random.random() < 0.5 else ctx.sell, random.integers(7)
        stops = {"sl_points": int(random.integers(25, 90)), "max_bars": int(random.integers(1, 6))}
        if ctx.index >= self.until:
            ctx.cancel_all()
        elif choice == 0:
            order(0.1, tp_points=60, **stops)
        elif choice == 1:
            order(0.12, take=[(8, 0.25)], break_even=20, trail_points=30, **stops)
        elif choice == 2:
            group = {"oco": str(ctx.index), "good_for": 3}
            ctx.buy(0.1, stop=ctx.close + ctx.spread + 12 * ctx.point, **group, **stops)
            ctx.sell(0.1, stop=ctx.close - 12 * ctx.point, **group, **stops)
        elif choice == 3 and ctx.positions:
            ctx.positions[0].close(0.02)
        elif choice == 4 and ctx.positions:
            position = ctx.positions[-1]
            position.modify(sl=position.sl + (3 if position.side == "long" else -3) * ctx.point)
        else:
            ctx.target(float(random.choice([-0.2, -0.1, 0, 0.1, 0.2])), **stops)


@cache
def _bars():
    return simulate_bars(start="2024-03-04", end="2024-03-09")


def in_this_process(fake, live):
    with fake.installed(), suppress(Killed):
        live(fake)


def run_with_faults(seed, process=in_this_process, chances=FAULTS, busy=BUSY):
    """Returns how often each thing happened. `process` runs one life of the program, until it ends or is killed."""
    until = HISTORY + busy
    first, netting = seed * 37 % 6000, seed % 4 == 3
    bars = _bars().iloc[first : first + until + CALM]
    sections = {"account": {"mode": "netting" if netting else "hedging"}, "costs": {"commission": 3.5}}
    fake = FakeTerminal({"EURUSD": bars, "GBPUSD": bars}, bars.index[HISTORY], pace=10, seed=seed, **sections)
    # Someone else's position and order. A netting account would share a position, so there it is another symbol's.
    theirs = "GBPUSD" if netting else "EURUSD"
    fake.trade_as(1, theirs, sl=0.5)
    fake.trade_as(1, theirs, action=5, type=2, price=0.6)
    others, faults, counts = _others(fake), Faults(**chances), Counter()

    def check():
        assert all(
            one.sl for one in (*fake.open_positions(), *fake.pending_orders()) if one.magic == MAGIC
        ), "no stop"

    def on_bar():
        fake.faults = faults if fake.bar < until else Faults()

    def live(package):
        commit = Journal.commit

        def killable_commit(journal):
            package.maybe_kill("kill_when_sending" if journal.has_changes else "kill")
            commit(journal)

        strategy, data = Busy(seed=seed, until=until), {"symbols": ["EURUSD"], "timeframe": "M1"}
        with patch.object(Journal, "commit", killable_commit):
            try:
                with started(strategy, folder, data=data, **sections) as (session, _):
                    session.run(package.has_ended)
            except InputError as error:
                if "not connected" not in str(error):
                    raise

    fake.on_change, fake.on_bar, fake.has_ended = check, on_bar, lambda: fake.ended
    with tempfile.TemporaryDirectory() as folder:
        while not fake.ended:
            process(fake, live)
            counts["starts"] += 1
            fake.sleep(1)
        with reading(Path(folder)) as journal:
            booked, answers = journal.events("deal"), journal.events("answer")
            balance = stored_holdings(journal).balance
            counts["requests"] = len(journal.events("request"))
    counts += Counter(f"answer {one['code']}" for one in answers)
    _check_nothing_twice(fake)
    assert _others(fake) == others, "someone else's was touched"
    assert not [one for one in (*fake.open_positions(), *fake.pending_orders()) if one.magic == MAGIC], (
        "left behind"
    )
    ours = [deal for deal in fake.deals if fake.magics[deal.position_id] == MAGIC]
    made = Counter((deal.entry == 1, round(deal.volume * 100), round(deal.price * 1e5)) for deal in ours)
    assert round(fake.account.balance * 100) == balance, "money was lost track of"
    assert Counter((deal["exit"], deal["volume"], deal["price"]) for deal in booked) == made, (
        "a deal was lost"
    )
    return counts + Counter({"deals": len(ours), "closed by hand": sum(not deal.magic for deal in ours)})


def _others(fake):
    positions = [(one.ticket, one.volume, one.sl, one.tp) for one in fake.open_positions() if one.magic == 1]
    return positions, [one for one in fake.pending_orders() if one.magic == 1]


def _check_nothing_twice(fake):
    done = [(bar, one) for bar, one in fake.executed if one.get("magic") == MAGIC]
    entries = Counter(one["comment"] for _, one in done if "position" not in one)
    closes = Counter(
        (one["position"], one["volume"], bar)
        for bar, one in done
        if "position" in one and "partly" not in one
    )
    assert max(entries.values(), default=1) == 1, "an order was carried out twice"
    assert max(closes.values(), default=1) == 1, "a closing was carried out twice"
