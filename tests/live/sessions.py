"""Live runs: replays, and on the fake terminal."""

from contextlib import contextmanager
from pathlib import Path

from backtest.api.run import load_job_bars, make_job
from backtest.live.dealer import Guards
from backtest.live.journal import in_memory, writing
from backtest.live.session import TerminalSession, replay_run
from backtest.live.terminal import open_terminal

MAGIC = 77
TRADE = ["symbol", "side", "lots", "entry_time", "entry_price", "exit_time", "exit_price", "profit"]
TRADE += ["exit_reason", "tag"]


@contextmanager
def started(strategy, folder="live", dry_run=False, guards=None, zone="NY+7", said=None, **sections):
    """The session and its folder, on the terminal that is installed."""
    instance, job = make_job(strategy, sections)
    with open_terminal(zone) as terminal, writing(Path(folder)) as journal:
        say = (lambda text: None) if said is None else said.append
        session = TerminalSession(terminal, journal, guards or Guards(MAGIC), dry_run, say)
        yield session, session.start(job, instance, lambda: False)


def trade(fake, strategy, until=None, **options):
    """To the end of the fake's bars, or `until` one. Returns what happened, and the backtest of the same bars."""
    pace, fake.pace = fake.pace, 1
    with fake.installed(), started(strategy, **options) as (session, folder):
        fake.pace = pace
        session.run(lambda: fake.ended or (until is not None and fake.bar >= until))
        session.step()
        found = folder.reconcile()
        return found.live, found.backtest


def replay(strategy, bars, **sections):
    """What happens when the test period's bars are shown one at a time."""
    instance, job = make_job(strategy, sections)
    return replay_run(job, instance, load_job_bars(job, bars), in_memory()).live


def closed(result):
    """Without what was still open, whose swap a terminal has not booked."""
    trades = result.trades[result.trades["exit_reason"] != "end"]
    columns = trades.columns.intersection([*TRADE, "strategy"])
    return trades[columns].sort_values(
        ["exit_time", "entry_time", "symbol", "side", "lots"], ignore_index=True
    )


def at_one_price(bars):
    """The fake terminal quotes only a bar's open, so what the loop does at a price is exact only on these."""
    return bars.assign(high=bars["open"], low=bars["open"], close=bars["open"])
