"""Each kind of trader, made to decide on one new bar at a time."""

import pickle
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, cast

import numpy as np

from backtest.api.fitting import Fitted
from backtest.broker.records import FARTHEST, INSTRUCTION, Instruction, Kind
from backtest.broker.statement import Line
from backtest.data.clock import SECOND, bar_length, micros
from backtest.engine.bar_handler import prepare
from backtest.engine.context import Context
from backtest.engine.drive import Trader
from backtest.engine.history import History
from backtest.engine.panel import Universe
from backtest.engine.rule_trader import RuleTrader
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.stage import Stage
from backtest.engine.steps import Policy, StepFunction
from backtest.engine.strategy import ScriptedStrategy, Strategy, enter, has_own, own_attributes, own_copy
from backtest.engine.tape import Tape, play
from backtest.engine.venue import Venue
from backtest.engine.view import window
from backtest.engine.weight_trader import WeightTrader
from backtest.jit import Array
from backtest.learning.panel import PanelPipeline
from backtest.learning.pipeline import predict_rows
from backtest.learning.trader import ModelTrader
from backtest.live.bars import Chart, Growing, Moment

Venues = Mapping[str, Venue]
_RECENT = 8  # bars on a stage's market, which tell their length
_SCRIPTED_AHEAD = 1440
_PREVIOUS = {Line.BALANCE: Line.PREVIOUS_BALANCE, Line.EQUITY: Line.PREVIOUS_EQUITY}


class Follower:
    """It computes on all the bars, unless the run file's `warm_up` says how many a decision needs."""

    def __init__(self, chart: Chart, venues: Venues) -> None:
        self.chart, self.venues = chart, venues
        self.memory: dict[str, Any] = {}  # what a restart needs
        self.decided: dict[str, int] = {}

    def decide(self, moment: Moment) -> None:
        for symbol in self.venues:
            closed = symbol in moment.opened and self.chart.has_closed(symbol, moment.time)
            if closed and self.decided.get(symbol) != (last := self.recent(symbol, 1)):
                self.decided[symbol] = last
                self.on_close(symbol)

    def on_close(self, symbol: str) -> None:
        raise NotImplementedError

    def rehearse(self) -> None:
        """Do now what would make the first decision late."""

    def remember(self) -> dict[str, Any]:
        return self.memory

    def send(self, instructions: Array, stage: Stage, now: int) -> None:
        """Those that are for the bar that opens `now`."""
        for _, number, *fields in instructions[
            instructions["bar"] == stage.market.time.searchsorted(now)
        ].tolist():
            self.venues[stage.listed[number]].send(Instruction(*fields))

    def recent(self, symbol: str, count: int = _RECENT) -> int:
        return int(self.chart.bars(symbol)["time"][-count:][0])

    def needed(self, stage: Stage, symbol: str, since: int) -> Stage:
        """The part of the stage that the decisions on the bars from `since` need."""
        times, count = micros(stage.bars[symbol].index), self.chart.warm_up
        if not count or (first := int(times.searchsorted(min(since, stage.start))) - count) <= 0:
            return stage
        return window(stage, int(times[first]), symbols=[symbol])


class Outputs:
    """A model's, of which each bar's are computed once."""

    def __init__(self, trader: ModelTrader) -> None:
        self.trader, self._known = trader, dict[int, Array]()

    def update(self, stage: Stage, start: int, until: int | None = None) -> bool:
        """Give the trader its predictions for the bars from `start` that have a whole window, if any has."""
        trader, features = self.trader, self.trader.features(stage, check=False)
        times = micros(features.index)
        rows = np.flatnonzero(features.usable & (times >= start) & (times < (until or times[-1] + 1)))
        if not len(rows):
            return False
        wanted, length = times[rows].tolist(), trader.pipeline.strategy.window
        new = rows[[time not in self._known for time in wanted]]
        made = predict_rows(
            trader.trained, length, stage, features, new if len(new) else rows[-1:], Progress()
        )
        known = self._known | dict(zip(times[made.rows].tolist(), made.outputs, strict=True))
        self._known = {time: known[time] for time in wanted}
        trader.latest = made._replace(rows=rows, outputs=np.array(list(self._known.values())))
        return not np.isnan(trader.latest.outputs).all()


class SignalFollower(Follower):
    """For `signals`, and for a model whose rule gives `Signals`."""

    def __init__(self, trader: Trader, chart: Chart, venues: Venues, runtime: Runtime) -> None:
        super().__init__(chart, venues)
        self.trader, self._runtime = trader, runtime
        self._outputs = Outputs(trader) if isinstance(trader, ModelTrader) else None

    def on_close(self, symbol: str) -> None:
        last, memory = self.recent(symbol, 1), self.memory
        decided = memory.get("decided")
        whole = self.chart.stage(min(self.recent(symbol), decided or last))
        # The bar that asked for the position stays in view, or its end would be no change.
        stage = self.needed(whole, symbol, memory.get("held_since") or 0)
        if self._outputs and not self._outputs.update(stage, self.chart.start):
            return
        others = set(stage.symbols) - set(self.venues)
        decisions = _unused(self.trader).decisions(stage.without(others), self._runtime)
        instructions, due = decisions.instructions, len(stage.market.time)
        if not decisions.openers:  # entries, which do not rest on earlier decisions
            memory["held_since"] = last
        elif decided is None:
            instructions = decisions.openers[0](last)
        else:
            # A wanted position that changed while no bar was decided on is still wanted now.
            row = micros(stage.bars[symbol].index).searchsorted([decided])
            if len(changes := instructions["bar"][instructions["bar"] > stage.fill_bars(symbol, row)[0]]):
                due, memory["held_since"] = changes[-1], decided
        memory["decided"] = last
        for _, _, *fields in instructions[instructions["bar"] == due].tolist():
            self.venues[symbol].send(Instruction(*fields))

    def rehearse(self) -> None:
        if self._outputs:
            (symbol,) = self.venues
            self._outputs.update(self.chart.stage(self.recent(symbol)), self.chart.start)


def _unused(trader: Trader) -> Trader:
    """A backtest calls `signals` or `weights` once, so no call may see what an earlier one left in the strategy."""
    return trader.fresh() if isinstance(trader, RuleTrader | WeightTrader) else trader


class PanelFollower(Follower):
    """For `weights` and panel models. A symbol is traded as its first finer bar opens once a row is known."""

    def __init__(self, trader: Trader, chart: Chart, venues: Venues, runtime: Runtime) -> None:
        super().__init__(chart, venues)
        self.trader, self._runtime = trader, runtime
        self._outputs = Outputs(trader) if isinstance(trader, ModelTrader) else None
        self._next_known, self._owed = 0, set[str]()  # the symbols that have not opened since the last row

    def decide(self, moment: Moment) -> None:
        chart, now, opened = self.chart, moment.time, moment.opened & self.venues.keys()
        # A bar is cut short if the next opens early, as after a change of the clocks.
        if now >= self._next_known or any(chart.has_closed(symbol, now) for symbol in opened):
            self._owed = set(self.venues)
        if now < chart.start or not opened & self._owed:
            return
        self._owed -= opened
        stage = chart.stage_at(now, opened)
        stage.on_one_grid = chart.on_one_grid
        universe = Universe(stage)
        known = int(universe.known.searchsorted(now, "right"))
        self._next_known = int(universe.known[known])
        if known <= universe.first or (
            self._outputs and not self._outputs.update(stage, chart.start, int(universe.times[known]))
        ):
            return
        self.send(_unused(self.trader).decisions(stage, self._runtime).instructions, stage, now)


class ScriptFollower(Follower):
    """For orders that have times of their own. It looks far ahead for the bars at which one may be due."""

    def __init__(self, strategy: ScriptedStrategy, chart: Chart, venues: Venues) -> None:
        super().__init__(chart, venues)
        self._strategy, self._until = strategy, chart.start - 1
        self._coming: list[tuple[int, int, str]] = []  # the times between which an order lies, and its symbol

    def decide(self, moment: Moment) -> None:
        now, opened = moment.time, moment.opened & self.venues.keys()
        if now > self._until:
            self._look_ahead(now)
        if any(after < now and symbol in opened for after, _, symbol in self._coming):
            self._coming = [one for one in self._coming if one[1] > now or one[2] not in opened]
            stage = self.chart.stage_at(now, opened)
            self.send(self._strategy.instructions(stage).astype(INSTRUCTION), stage, now)

    def _look_ahead(self, now: int) -> None:
        times = [self.chart.seen.finest[symbol]["time"] for symbol in self.venues]
        step = max(min(map(bar_length, times)), SECOND)
        ahead = now + step * np.arange(max(_SCRIPTED_AHEAD, 2 * self.chart.timeframe // step + 1))
        stage = self.chart.stage(self._until + 1, dict.fromkeys(self.chart.seen.finest, ahead))
        edges, self._until = [0, *stage.market.time.tolist()], int(ahead[-1])
        for bar, number in self._strategy.instructions(stage)[["bar", "symbol"]].tolist():
            if 0 <= bar < len(edges) - 1:
                self._coming.append((edges[bar], edges[bar + 1], stage.listed[number]))


class BarFollower(Follower):
    """For `on_bar`, which sees every bar. `prepare` is called on a copy, so that it resets none of its state."""

    def __init__(self, strategy: Strategy, chart: Chart, venues: Venues) -> None:
        super().__init__(chart, venues)
        self._own, self._unprepared, (self._symbol,) = strategy, own_copy(strategy), venues
        self._indicators: Growing | None = None
        self._ctx: Context | None = None
        self._prepared: dict[str, bytes | None] = {}  # the attributes that `prepare` last set
        self._derived: set[str] = set()  # those of them that change with the bars

    def on_close(self, symbol: str) -> None:
        own, venue, stage = self._own, self.venues[symbol], self.chart.stage(self.recent(symbol))
        indicators = self._prepare(stage) if has_own(own, "prepare") else {}
        vars(enter(own, stage, symbol)).update(self.memory)
        ctx, self.memory = Context(venue, stage, symbol, indicators), {}
        ctx.index, ctx.position = len(stage.bars[symbol]) - 1, venue.lots()
        self._move_on(ctx)
        try:
            for fill in venue.fills():
                own.on_fill(ctx, fill)
            own.on_bar(ctx)
        except Exception as error:
            error.add_note(f"(at the {symbol} bar of {ctx.time:%Y-%m-%d %H:%M:%S})")
            raise

    def remember(self) -> dict[str, Any]:
        """After a restart they are set once `prepare` has run, but for what that computes from the bars."""
        attributes = own_attributes(self._own) | self.memory
        return {name: value for name, value in attributes.items() if name not in self._derived}

    def _prepare(self, whole: Stage) -> dict[str, Array]:
        """What it keeps in attributes may be read by `ctx.index`, so then it always gets all the bars."""
        times, known = micros(whole.bars[self._symbol].index), self._indicators
        stage = (
            self.needed(whole, self._symbol, int(known["time"][-1])) if known and not self._derived else whole
        )
        twin, columns = self._on_a_copy(stage)
        changed = self._changed(twin)
        if known:
            self._derived |= {name for name, state in changed.items() if state != self._prepared.get(name)}
            if self._derived and stage is not whole:
                return self._prepare(whole)
            vars(self._own).update({name: vars(twin)[name] for name in self._derived})
        else:
            self._derived = set(prepare(enter(self._own, whole, self._symbol), whole.bars[self._symbol]).kept)
        self._prepared, rows = changed, {"time": times} | columns
        if known:
            known.add({name: values[len(known) - len(times) :] for name, values in rows.items()})
        self._indicators = known or Growing(rows)
        return {name: self._indicators[name] for name in columns}

    def _move_on(self, ctx: Context) -> None:
        """In a backtest, a `ctx` or its bars that the strategy has kept move on with every bar."""
        old, self._ctx, attributes = self._ctx, ctx, vars(self._own)
        if old and (
            names := [name for name, one in attributes.items() if isinstance(one, Context | History)]
        ):
            new = {id(old): ctx, id(old.bars): ctx.bars}
            new |= {id(bars): ctx.other(*key) for key, bars in old._others.items()}
            attributes.update({name: new.get(id(attributes[name]), attributes[name]) for name in names})

    def _on_a_copy(self, stage: Stage) -> tuple[Strategy, dict[str, Array]]:
        twin = enter(own_copy(self._unprepared), stage, self._symbol)
        return twin, prepare(twin, stage.bars[self._symbol]).indicators

    def _changed(self, twin: Strategy) -> dict[str, bytes | None]:
        before = {name: _pickled(value) for name, value in own_attributes(self._unprepared).items()}
        after = {name: _pickled(value) for name, value in own_attributes(twin).items()}
        return {name: state for name, state in after.items() if name not in before or state != before[name]}


def _pickled(value: object) -> bytes | None:
    with suppress(Exception):
        return pickle.dumps(value)
    return None


def _as_function(policy: Policy) -> StepFunction:
    if not isinstance(tape := policy.step, Tape):
        return tape

    def step(*given: Array) -> tuple[Array, Array]:
        tape.memory[: sum(map(len, given))] = np.concatenate(given)
        play(tape, tape.memory)
        outputs = tape.memory[tape.outputs]
        return outputs[: policy.decision_size], outputs[policy.decision_size :]

    return step


class StepFollower(Follower):
    """For a policy that sees its account, and carries a state from bar to bar."""

    def __init__(self, trader: ModelTrader, chart: Chart, venues: Venues) -> None:
        super().__init__(chart, venues)
        self.trader, self._outputs, self._rule = trader, Outputs(trader), cast(Any, trader.rule)
        self._policy: StepFunction | None = None
        self.memory = {"state": np.zeros(self._rule.state_size, np.float32)}
        self.given: Mapping[Line, float] = {}  # lines of the statement that are known better than the venue's
        self.decision = [np.nan] * 3  # the wanted lots, and the stop-loss and take-profit in points

    def on_close(self, symbol: str) -> None:
        statement = self.venues[symbol].statement()
        statement[list(self.given)] = list(self.given.values())
        for line, before in _PREVIOUS.items():
            statement[before] = self.given.get(before, self.memory.get(line.name, statement[line]))
        if not (stepped := self._step(symbol, statement)):
            return
        self.memory = {"state": np.array(stepped[1], np.float32)} | {
            line.name: statement[line] for line in _PREVIOUS
        }
        self.decision = lots, *stops = np.array(stepped[0][:3], np.float32).tolist()
        if not np.isnan(lots):
            sl, tp = (int(min(np.ceil(one - 0.5), FARTHEST)) if one > 0 else 0 for one in stops)
            self.venues[symbol].send(Instruction(Kind.FOLLOW, lots, sl_points=sl, tp_points=tp))

    def rehearse(self) -> None:
        """The first step records the policy, which takes seconds."""
        self._step(next(iter(self.venues)), np.ones(len(Line), np.float32))

    def _step(self, symbol: str, statement: Array) -> tuple[Array, Array] | None:
        stage = self.needed(self.chart.stage(self.recent(symbol)), symbol, self.recent(symbol))
        if not self._outputs.update(stage, self.recent(symbol, 1)):
            return None
        predictions = self.trader.predictions(stage, Runtime(check=False))
        extras, resets = self._rule.extras(stage, predictions.rows[-1] + np.array([-1, 0]))
        inputs = np.append(predictions.outputs[-1], extras[1]).astype(np.float32)
        self._policy = self._policy or _as_function(self._rule.policy(len(inputs), Progress()))
        return self._policy(inputs, statement, self.memory["state"] * (not resets[1]))


def followers_of(fitted: Fitted, chart: Chart, venues: Venues, runtime: Runtime) -> Sequence[Follower]:
    runtime, followers = replace(runtime, check=False, progress=Progress()), list[Follower]()
    traded = {symbol: venue for symbol, venue in venues.items() if symbol not in fitted.untrained}
    for trader in fitted.fresh().traders:
        trader = replace(trader, latest=None) if isinstance(trader, ModelTrader) else trader
        if isinstance(trader, RuleTrader):
            followers += _of_a_rule(trader, chart, traded, runtime)
        elif not isinstance(trader, ModelTrader) or isinstance(trader.pipeline, PanelPipeline):
            followers.append(PanelFollower(trader, chart, venues, runtime))
        elif (symbol := trader.pipeline.name) in venues and hasattr(trader.rule, "policy"):
            followers.append(StepFollower(trader, chart, {symbol: venues[symbol]}))
        elif symbol in venues:
            followers.append(SignalFollower(trader, chart, {symbol: venues[symbol]}, runtime))
    return followers


def _of_a_rule(trader: RuleTrader, chart: Chart, venues: Venues, runtime: Runtime) -> list[Follower]:
    if isinstance(trader.strategy, ScriptedStrategy):
        return [ScriptFollower(trader.strategy, chart, venues)]
    if has_own(trader.strategy, "on_bar"):
        return [BarFollower(trader.copies[symbol], chart, {symbol: one}) for symbol, one in venues.items()]
    followers = list[Follower]()
    for symbol, venue in venues.items():
        alone = copy(trader)
        alone.copies = {symbol: trader.copies[symbol]}
        followers.append(SignalFollower(alone, chart, {symbol: venue}, runtime))
    return followers
