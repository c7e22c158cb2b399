"""Start a live run, or carry one on."""

import time
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from backtest.api.fitting import learns
from backtest.api.job import Job, WalkForward
from backtest.api.periods import span_of
from backtest.api.run import check_symbols, load_job_bars
from backtest.broker.records import Limit, Reason
from backtest.data.clock import micros, stamp, timeframe_length
from backtest.data.identify import foreign_currencies, identify
from backtest.data.instruments import pairs_between
from backtest.data.resample import bar_openings
from backtest.data.sources import Dataset, expand_symbols
from backtest.engine.strategy import Strategy
from backtest.errors import InputError
from backtest.live.account import LiveAccount
from backtest.live.bars import SeenBars, rows_of
from backtest.live.bookkeeper import Bookkeeper
from backtest.live.dealer import Guards, TerminalDealer
from backtest.live.enough_history import check_history
from backtest.live.feed import TerminalFeed, step_for
from backtest.live.fetch import order_terms
from backtest.live.folder import (
    OLDER_BARS,
    REPLAY,
    Header,
    LiveFolder,
    Trained,
    header_of,
    needs_training_bars,
    settings_of,
    settled_data,
    with_ledger,
)
from backtest.live.holdings import Deal
from backtest.live.journal import Journal
from backtest.live.ledger import note_contracts, note_deals, noted_contracts
from backtest.live.loop import Loop
from backtest.live.planner import warm_up
from backtest.live.quotes import Present
from backtest.live.reconcile import Reconciliation, reconcile
from backtest.live.replay import replay
from backtest.live.terminal import Disconnected, Terminal, now

Parts = list[tuple[list[str], int]]
_POLL, _QUICK_POLL = 0.05, 0.002  # seconds
_NOT_TRADED_BY = ("sweep", "walk_forward", "device", "check", "trust_data", "warm_up")
_CHECKED_OVER = 3  # times `warm_up`, which can be checked only against more bars


def replay_run(job: Job, strategy: Strategy, dataset: Dataset, journal: Journal) -> Reconciliation:
    """An earlier replay in the journal is replaced."""
    if (header := header_of(journal)) and header.venue != REPLAY:
        raise InputError(f"This folder holds the run on {header.venue}. Name another --out.")
    _refuse_retraining(job, strategy)
    fitted, backtest = trained = Trained.of(job, strategy, dataset)
    tested, stage = backtest.run(strategy, fitted.fresh()), backtest.testing
    ledger = replay(fitted, stage, backtest.runtime, job.warm_up)
    journal.clear()
    start = max(stage.start, min(micros(bars.index)[0] for bars in stage.bars.values()))
    changes = settled_data(job, [(part.symbols, part.timeframe) for part in stage.parts])
    Header(REPLAY, settings_of(job, strategy), changes, int(start), trained.models).keep_in(journal)
    for symbol, bars in stage.finest.items():
        journal.add_bars(symbol, rows_of(bars))
    note_contracts(journal, stage)
    note_deals(journal, ledger, stage.market)
    journal.commit()
    return reconcile(journal, REPLAY, with_ledger(tested, ledger, stage), tested)


class TerminalSession:
    """A strategy on a terminal. With `dry_run`, no order is sent, and the simulator fills them."""

    def __init__(
        self, terminal: Terminal, journal: Journal, guards: Guards, dry_run: bool, say: Callable[[str], None]
    ) -> None:
        self._terminal, self._journal, self._guards, self._say = terminal, journal, guards, say
        self._dry_run, self._outage = dry_run, False
        self._dealer: TerminalDealer | None = None
        self._venue = f"{terminal.name}, " + (
            "as a dry run" if dry_run else f"with the magic number {guards.magic}"
        )

    def start(self, job: Job, strategy: Strategy, stopped: Callable[[], bool]) -> LiveFolder | None:
        """None if it was stopped while it waited for the market."""
        terminal, journal, header = self._terminal, self._journal, header_of(self._journal)
        _refuse_retraining(job, strategy)
        if header and "daily_from" not in job.rules.model_fields_set:  # its default was once another
            rules = job.rules.model_copy(update={"daily_from": header.settings["rules"]["daily_from"]})
            job = job.model_copy(update={"rules": rules})
        settings = settings_of(job, strategy)
        if header:
            self._check_same_run(header, settings)
        if not self._dry_run:
            terminal.check_may_trade(self._guards.real)
        trained = self._train(job, strategy, header)
        parts = _parts(job, trained)
        if not self._dry_run:
            self._check_account(job, [symbol for symbols, _ in parts for symbol in symbols])
        changes = settled_data(job, parts)
        step = min(step_for(timeframe) for _, timeframe in parts)
        self._feed = TerminalFeed(terminal, self._symbols(job, changes["data"]["symbols"]), step)
        if not self._wait_for_a_tick(stopped):
            return None
        is_new, header = not header, header or self._begin(job, settings, changes, trained, parts)
        folder = LiveFolder(journal, header, job, strategy, trained)
        self._feed.last_closed |= {
            symbol: bars.index[-1].value // 1000 for symbol, bars in folder.bars.items()
        }
        folder.fitted.fresh().trade(folder.stage, folder.runtime)  # for the look-ahead check
        if is_new or job.warm_up not in (None, header.settings.get("warm_up")):
            check_history(folder.fitted, folder.stage, folder.runtime, folder.older, job.warm_up)
        self._open(folder, is_new)
        self._tell_what_it_goes_by(job, folder)
        return folder

    def run(self, stopped: Callable[[], bool]) -> None:
        self._say(
            f"Trading on {self._venue}. Ctrl-C stops it, and leaves its positions and orders as they are."
        )
        try:
            while not stopped():
                self.step()
                time.sleep(_QUICK_POLL if self._feed.expects_a_bar else _POLL)
        except Exception as error:
            self._journal.roll_back()
            self._journal.note("halt", cause=str(error))
            self._journal.commit()
            raise

    def step(self) -> None:
        try:
            moment = self._feed.look()
            if self._outage and self._dealer:
                self._dealer.connected_at = now()
            self._loop.step(moment)
        except Disconnected as error:
            if not self._outage:
                self._journal.note("notice", text=f"No answer from the terminal ({error}). Waiting.")
            self._outage = True
            self._keeper.save()
            self._terminal.reconnect()
        else:
            if self._outage:
                self._journal.note("notice", text="The terminal answers again.")
            self._outage = False

    def _open(self, folder: LiveFolder, is_new: bool) -> None:
        stage, seen = folder.stage, SeenBars(folder.bars, folder.stage.terms, folder.older)
        listed = noted_contracts(self._journal, stage)
        self._present = Present(seen, listed, stage.terms, self._feed.step)
        self._keeper = Bookkeeper(self._journal, self._present, stage.terms.account.deposit)
        dealer = None if self._dry_run else TerminalDealer(self._terminal, self._keeper, self._guards)
        if dealer and is_new:
            dealer.begin()
        account, self._dealer = LiveAccount(self._keeper, stage.terms, dealer), dealer
        start, needed = folder.header.start, folder.job.warm_up
        self._loop = Loop(folder.fitted, stage, folder.runtime, seen, start, account, needed, self._journal)
        warm_up(stage.market, stage.terms)
        for follower in self._loop.followers:
            follower.rehearse()
        self._keeper.save()
        self._journal.on_event = self._tell

    def _tell_what_it_goes_by(self, job: Job, folder: LiveFolder) -> None:
        """And which of the run file's settings it does not."""
        first = min(bars.index[0] for part in folder.stage.parts for bars in part.bars.values())
        start = f"It decides on the bars from {stamp(folder.header.start):%Y-%m-%d %H:%M} UTC"
        self._say(f"{start}, and its history starts at {first:%Y-%m-%d %H:%M}.")
        if job.test.end:
            self._say("`test.end` does not stop it.")
        if _has_sweep(job):
            self._say("It trades `params` as they are. `sweep` is for the command of that name.")
        for name in sorted({"deposit", "leverage"} & job.account.model_fields_set):
            if (actual := getattr(folder.job.account, name)) != getattr(job.account, name):
                self._say(f"It goes by the account's {name} of {actual:,g}, and not by `account.{name}`.")

    def _check_same_run(self, header: Header, settings: dict[str, Any]) -> None:
        if header.venue != self._venue:
            raise InputError(
                f"This folder holds the run on {header.venue}, not {self._venue}. Name another --out."
            )
        for name in header.settings.keys() & settings.keys() - set(_NOT_TRADED_BY):
            if _stated(header.settings[name]) != _stated(settings[name]):
                raise InputError(
                    f"`{name}` has changed since this folder's run began. Undo that, or name another --out."
                )

    def _check_account(self, job: Job, listed: list[str]) -> None:
        if self._terminal.mode == "netting" and (shared := [one for one in listed if listed.count(one) > 1]):
            raise InputError(
                f"Two strategies trade {shared[0]}, and a netting account has one position in it. Use hedging."
            )
        actual = {"currency": self._terminal.account().currency, "mode": self._terminal.mode}
        for name, value in actual.items():
            if getattr(job.account, name) != value:
                raise InputError(
                    f"The account's {name} is {value}, and the run file's {getattr(job.account, name)}. "
                    f"Set `account.{name}: {value}`, and backtest that first."
                )

    def _train(self, job: Job, strategy: Strategy, header: Header | None) -> Trained | None:
        if not needs_training_bars(job, strategy):
            return None
        if (dataset := load_job_bars(job)).stands_in_for:
            raise InputError(
                f"To trade, it must learn from real bars of {dataset.stands_in_for[0]}. Name them with --data."
            )
        return Trained.of(job, strategy, dataset, header)

    def _symbols(self, job: Job, traded: list[str]) -> list[str]:
        """With the pairs that convert their profits, which have the same suffix at a broker that uses one."""
        pairs = [
            pair + suffix
            for symbol in traded
            for earned in sorted(foreign_currencies(symbol, job.instruments, job.account.currency))
            for pair in pairs_between(earned, job.account.currency)
            for suffix in {"", symbol[6:]}
        ]
        return list(dict.fromkeys([*traded, *job.data.context, *filter(self._terminal.has_symbol, pairs)]))

    def _wait_for_a_tick(self, stopped: Callable[[], bool]) -> bool:
        """Only a fresh one shows whether the time zone is right."""
        for tries in count():
            self._feed.read_ticks()
            if self._feed.is_moving or stopped():
                break
            if tries == 200:
                self._say("Waiting for the market to open.")
            time.sleep(_POLL)
        return self._feed.is_moving

    def _begin(
        self,
        job: Job,
        settings: dict[str, Any],
        changes: dict[str, Any],
        trained: Trained | None,
        parts: Parts,
    ) -> Header:
        span = job.warm_up and _CHECKED_OVER * job.warm_up * max(timeframe for _, timeframe in parts)
        bars, account = self._feed.history(span), self._terminal.account()
        traded, timeframe = changes["data"]["symbols"], timeframe_length(changes["data"]["timeframe"])
        check_symbols(job, list(bars))
        instruments = {
            symbol: one.instrument for symbol, one in identify(bars, traded, job.instruments).items()
        }
        described = {}
        for symbol in traded:
            info, ours = self._terminal.symbol(symbol), instruments[symbol]
            if not np.allclose([info.point, info.trade_contract_size], [ours.point, ours.contract], 1e-9, 0):
                raise InputError(
                    f"The broker's {symbol} has a point of {info.point:g} and a contract of "
                    f"{info.trade_contract_size:g}, and the backtest's {ours.point:g} and {ours.contract:g}. "
                    f"`data fetch {symbol} --source mt5` gives the broker's terms."
                )
            described[symbol] = ours.model_dump(exclude_none=True) | order_terms(info)
        actual = {} if self._dry_run else {"deposit": account.balance, "leverage": account.leverage}
        changes = changes | {
            "account": job.account.model_dump() | actual,
            "instruments": job.instruments | described,
        }
        forming = np.array([max(self._feed.forming.values())])
        start = int(bar_openings(forming, timeframe, instruments[traded[0]].calendar)[0])
        start = max(start, span_of(job.test).start)
        models = trained.models if trained else {}
        header = Header(self._venue, settings, changes, start, models)
        header.keep_in(self._journal)
        calendars = {symbol: instruments[symbol].calendar for symbol in bars}
        if (older := self._feed.older_bars(bars, calendars, span)).whole_from:
            self._journal.keep(OLDER_BARS, older.dumps())
        for symbol, own in bars.items():
            self._journal.add_bars(symbol, rows_of(own))
        return header

    def _tell(self, kind: str, event: dict[str, Any]) -> None:
        present, number = self._present, event.get("number", 0)
        if kind == "deal":
            deal = Deal(**event)
            action = "Bought" if (deal.side > 0) != deal.exit else "Sold"
            lots, price = present.lots(number, deal.volume), present.price(number, deal.price)
            text = f"{action} {lots:g} {present.symbols[number]} at {price}: position {deal.label}"
            text += (
                f", closing it ({Reason(deal.reason).name.lower()}) for {deal.net_profit:+,.2f}" * deal.exit
            )
        elif kind == "refusal":
            text = f"An order for {event['lots']:g} {present.symbols[number]} was refused: {event['status']}"
        elif kind == "limit":
            text = f"The {Limit(event['reached'][0]).name.lower()} of `rules` has been reached"
        elif not (text := event.get("text", "")):
            return
        self._say(f"{stamp(now()):%Y-%m-%d %H:%M:%S}  {text}")


def _refuse_retraining(job: Job, strategy: Strategy) -> None:
    """A run folder states every key, so there only a changed one shows that the section was given."""
    section, changes = job.walk_forward, learns(strategy) or _has_sweep(job)
    if changes and (
        section != WalkForward() or 0 < len(section.model_fields_set) < len(WalkForward.model_fields)
    ):
        raise InputError(
            "walk_forward: `live` does not train again or choose new parameters as it goes, so it would not trade "
            "as the walk-forward did. Leave the section out, and backtest with `run` what `live` would trade."
        )


def _has_sweep(job: Job) -> bool:
    return bool(job.sweep.grid or job.sweep.search) or any(one.has_sweep for one in job.strategies)


def _parts(job: Job, trained: Trained | None) -> Parts:
    """The symbols and the timeframe of the strategy, or of each member. What is not named is as it was trained."""
    if trained:
        own = trained.backtest.members.values() or [trained.backtest]
        return [(one.dataset.traded, one.timeframe) for one in own]
    named: list[Any] = [one.data for one in job.strategies] or [expand_symbols(job.data)]
    if not all(data.symbols for data in named):
        raise InputError("data.symbols: name at least one symbol, such as [EURUSD].")
    if not all(data.timeframe for data in named):
        raise InputError("data.timeframe: name the bars that the strategy decides on, such as M5.")
    return [(data.symbols, timeframe_length(str(data.timeframe))) for data in named]


def _stated(settings: Any) -> Any:
    """Without the keys that are unset, which an earlier release may not have had."""
    if isinstance(settings, dict):
        return {key: _stated(value) for key, value in settings.items() if value not in (None, [])}
    return list(map(_stated, settings)) if isinstance(settings, list) else settings
