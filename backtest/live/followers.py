"""Each kind of trader, made to decide on one new bar at a time."""

import pickle
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from backtest.api.fitting import Fitted
from backtest.broker.records import FARTHEST, INSTRUCTION, Instruction, Kind
from backtest.broker.statement import Line
from backtest.data.clock import SECOND, bar_length, micros
from backtest.engine.bar_handler import prepare
from backtest.engine.context import Context
from backtest.engine.drive import Trader
from backtest.engine.rule_trader import RuleTrader
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.stage import Stage
from backtest.engine.steps import Policy, StepFunction
from backtest.engine.strategy import ScriptedStrategy, Strategy, enter, has_own, own_attributes, own_copy
from backtest.engine.tape import Tape, play
from backtest.engine.venue import Venue
from backtest.jit import Array
from backtest.learning.panel import PanelPipeline
from backtest.learning.pipeline import predict_rows
from backtest.learning.trader import ModelTrader
from backtest.live.bars import Chart, Growing, Moment

Venues = Mapping[str, Venue]
_REACHES = (2048, 8192, 32768)  # bars
_RECENT = 8  # bars on a stage's market, which tell their length
_SCRIPTED_AHEAD = 1440
_PREVIOUS = {Line.BALANCE: Line.PREVIOUS_BALANCE, Line.EQUITY: Line.PREVIOUS_EQUITY}


class Follower:
    """It computes on the last `reach` bars for as long as that is seen to give what all of them give."""

    def __init__(self, chart: Chart, venues: Venues) -> None:
        self.chart, self.venues = chart, venues
        self.memory: dict[str, Any] = {}  # what a restart needs
        self._enough: int | None = None
        self._check_at, self.decided = 0, dict[str, int]()

    @property
    def reach(self) -> int | None:
        """With room for the bars that come before the next check."""
        return self._enough and self._enough + self._enough // 4

    def decide(self, moment: Moment) -> None:
        for symbol in self.venues:
            closed = symbol in moment.opened and self.chart.has_closed(symbol, moment.time)
            if closed and self.decided.get(symbol) != (last := self.recent(symbol, 1)):
                self.decided[symbol] = last
                self.on_close(symbol)

    def on_close(self, symbol: str) -> None:
        raise NotImplementedError

    def warm_up(self) -> None:
        """Do now what would make the first decision late."""

    def traces(self, stage: Stage, count: int) -> list[Array] | None:
        """What its decisions on the last `count` bars rest on. None if it always gets every bar."""
        return None

    def remember(self) -> dict[str, Any]:
        return self.memory

    def rest(self) -> None:
        """Work that can wait until the orders are out. A sum since the month began needs ever more bars."""
        if (count := min(map(len, map(self.chart.bars, self.venues)))) < self._check_at:
            return
        self._enough = next((one for one in _REACHES if 2 * one <= count and self._is_enough(one)), None)
        self._check_at = count + _REACHES[0] // 4

    def recent(self, symbol: str, count: int = _RECENT) -> int:
        return int(self.chart.bars(symbol)["time"][-count:][0])

    def _is_enough(self, reach: int) -> bool:
        start = max(self.recent(symbol, reach // 2) for symbol in self.venues)
        whole, part = (self.traces(self.chart.stage(start, one), reach // 2) for one in (None, reach))
        if whole is None or part is None:
            return False
        # Values that never change would agree whatever they depend on.
        is_shown = reach in (self._enough, _REACHES[-1]) or all(map(_tells, whole))
        return is_shown and all(map(_agree, whole, part))


def _agree(whole: Array, part: Array) -> bool:
    if whole.shape != part.shape or whole.dtype.kind != "f" or not np.isfinite(whole).any():
        return np.array_equal(whole, part, whole.dtype.kind == "f")
    return np.allclose(whole, part, 0, 1e-7 * whole[np.isfinite(whole)].std(), equal_nan=True)


def _tells(values: Array) -> bool:
    return bool(np.isfinite(values).any() if values.dtype.kind == "f" else (values[1:] != values[:-1]).any())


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
        wanted, window = times[rows].tolist(), trader.pipeline.strategy.window
        new = rows[[time not in self._known for time in wanted]]
        made = predict_rows(
            trader.trained, window, stage, features, new if len(new) else rows[-1:], Progress()
        )
        known = self._known | dict(zip(times[made.rows].tolist(), made.outputs, strict=True))
        self._known = {time: known[time] for time in wanted}
        trader.latest = made._replace(rows=rows, outputs=np.array(list(self._known.values())))
        return not np.isnan(trader.latest.outputs).all()

    def traces(self, stage: Stage, count: int) -> list[Array]:
        return list(self.trader.features(stage, check=False).values[-count:].T)


class SignalFollower(Follower):
    """For `signals`, and for a model whose rule gives `Signals`."""

    def __init__(self, trader: Trader, chart: Chart, venues: Venues, runtime: Runtime) -> None:
        super().__init__(chart, venues)
        self.trader, self._runtime = trader, runtime
        self._outputs = Outputs(trader) if isinstance(trader, ModelTrader) else None

    def on_close(self, symbol: str) -> None:
        times, memory = self.chart.bars(symbol)["time"], self.memory
        decided, memory["decided"] = memory.get("decided"), int(times[-1])
        # The bar that asked for the position stays in view, or its end would be no change.
        since = min(self.recent(symbol), decided or times[-1], memory.get("held_since") or times[-1])
        reach = self.reach and self.reach + len(times) - int(times.searchsorted(since))
        stage = self.chart.stage(min(self.recent(symbol), decided or times[-1]), reach)
        if self._outputs and not self._outputs.update(stage, self.chart.start):
            return
        instructions = self._instructions(stage)
        bars, targets = instructions["bar"], instructions["kind"] == Kind.TARGET
        if decided:
            row = micros(stage.bars[symbol].index).searchsorted([decided])
            targets &= bars > stage.fill_bars(symbol, row)[0]
        # A wanted position that changed while no bar was decided on is still wanted now.
        due = bars[targets][-1] if targets.any() else len(stage.market.time)
        if targets.any():
            memory["held_since"] = int(times[-1]) if instructions["lots"][targets][-1] else None
        for _, _, *fields in instructions[bars == due].tolist():
            self.venues[symbol].send(Instruction(*fields))

    def warm_up(self) -> None:
        if self._outputs:
            (symbol,) = self.venues
            self._outputs.update(self.chart.stage(self.recent(symbol), self.reach), self.chart.start)

    def traces(self, stage: Stage, count: int) -> list[Array]:
        if self._outputs:
            return self._outputs.traces(stage, count)
        instructions = self._instructions(stage)
        return [instructions["bar"], structured_to_unstructured(instructions, np.float64)]

    def _instructions(self, stage: Stage) -> Array:
        others = set(stage.symbols) - set(self.venues)
        return self.trader.decisions(stage.without(others), self._runtime).instructions


class PanelFollower(Follower):
    """For `weights` and panel models. Their orders are for the bar that is opening, so the stage has its time."""

    def __init__(self, trader: Trader, chart: Chart, venues: Venues, runtime: Runtime) -> None:
        super().__init__(chart, venues)
        self.trader, self._runtime = trader, runtime
        self._outputs = Outputs(trader) if isinstance(trader, ModelTrader) else None
        self._waiting: list[tuple[str, Instruction]] = []  # for their symbols to open

    def decide(self, moment: Moment) -> None:
        chart, opened = self.chart, moment.opened & self.venues.keys()
        last = max(
            (int(times[-1]) for one in self.venues if len(times := chart.bars(one)["time"])), default=0
        )
        opening = max((chart.opening(symbol, moment.time) for symbol in opened), default=0)
        if max(chart.start, self.memory.get("decided", 0) + 1) <= last < opening:
            self.memory["decided"], self._waiting = last, []
            stage = chart.stage(chart.start, None, np.array([moment.time]))
            if not self._outputs or self._outputs.update(stage, chart.start, opening):
                instructions = self.trader.decisions(stage, self._runtime).instructions
                due = instructions[instructions["bar"] == len(stage.market.time) - 1].tolist()
                self._waiting = [(stage.listed[number], Instruction(*fields)) for _, number, *fields in due]
        for symbol, instruction in self._waiting:
            if symbol in opened:
                self.venues[symbol].send(instruction)
        self._waiting = [one for one in self._waiting if one[0] not in opened]


class ScriptFollower(Follower):
    """For orders that have times of their own. They are looked up many bars ahead."""

    def __init__(self, strategy: ScriptedStrategy, chart: Chart, venues: Venues) -> None:
        super().__init__(chart, venues)
        self._strategy, self._until = strategy, chart.start - 1
        self._waiting: list[tuple[int, str, Instruction]] = []

    def decide(self, moment: Moment) -> None:
        finest = self.chart.seen.finest
        if moment.time > self._until and all(len(finest[symbol]) for symbol in self.venues):
            self._look_ahead(moment.time)
        due = [one for one in self._waiting if one[0] <= moment.time and one[1] in moment.opened]
        for time, symbol, instruction in due:
            if time > finest[symbol]["time"][-1]:
                self.venues[symbol].send(instruction)
        self._waiting = self._waiting if not due else [one for one in self._waiting if one not in due]

    def _look_ahead(self, now: int) -> None:
        times = [self.chart.seen.finest[symbol]["time"] for symbol in self.venues]
        step = max(min(map(bar_length, times)) // SECOND, 1) * SECOND
        count = max(_SCRIPTED_AHEAD, 2 * self.chart.timeframe // step)
        ahead = np.append(now, now // SECOND * SECOND + step * np.arange(1, count))
        stage = self.chart.stage(max(self._until, min(int(one[-1]) for one in times)) + 1, None, ahead)
        clock, self._until = stage.market.time, int(ahead[-1])
        for bar, number, *fields in self._strategy.instructions(stage).astype(INSTRUCTION).tolist():
            if 0 <= bar < len(clock):
                self._waiting.append((int(clock[bar]), stage.listed[number], Instruction(*fields)))


class BarFollower(Follower):
    """For `on_bar`, which sees every bar. `prepare` is called on a copy, so that it resets none of its state."""

    def __init__(self, strategy: Strategy, chart: Chart, venues: Venues) -> None:
        super().__init__(chart, venues)
        self._own, self._unprepared, (self._symbol,) = strategy, own_copy(strategy), venues
        self._indicators: Growing | None = None
        self._prepared: dict[str, bytes | None] = {}  # the attributes that `prepare` last set
        self._derived: set[str] = set()  # those of them that change with the bars

    def on_close(self, symbol: str) -> None:
        own, venue, stage = self._own, self.venues[symbol], self.chart.stage(self.recent(symbol))
        indicators = self._prepare(stage) if has_own(own, "prepare") else {}
        vars(enter(own, stage, symbol)).update(self.memory)
        ctx, self.memory = Context(venue, stage, symbol, indicators), {}
        ctx.index, ctx.position = len(stage.bars[symbol]) - 1, venue.lots()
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

    def traces(self, stage: Stage, count: int) -> list[Array] | None:
        if not has_own(self._own, "prepare"):
            return None
        copy, indicators = self._on_a_copy(stage)
        state = b"".join(filter(None, self._changed(copy).values()))
        return [*(values[-count:] for values in indicators.values()), np.array([hash(state), 0])]

    def _prepare(self, whole: Stage) -> dict[str, Array]:
        times, known = micros(whole.bars[self._symbol].index), self._indicators
        new = len(times) - len(known) if known else len(times)
        stage = self.chart.stage(whole.start, self.reach + new) if known and self.reach else whole
        copy, columns = self._on_a_copy(stage)
        changed = self._changed(copy)
        if known:
            self._derived |= {name for name, state in changed.items() if state != self._prepared.get(name)}
        else:
            self._derived = set(prepare(enter(self._own, whole, self._symbol), whole.bars[self._symbol]).kept)
        vars(self._own).update({name: vars(copy)[name] for name in self._derived if known})
        self._prepared = changed
        rows = {name: values[-new:] for name, values in ({"time": times} | columns).items()}
        if known:
            known.add(rows)
        self._indicators = known or Growing(rows)
        return {name: self._indicators[name] for name in columns}

    def _on_a_copy(self, stage: Stage) -> tuple[Strategy, dict[str, Array]]:
        copy = enter(own_copy(self._unprepared), stage, self._symbol)
        return copy, prepare(copy, stage.bars[self._symbol]).indicators

    def _changed(self, copy: Strategy) -> dict[str, bytes | None]:
        before = {name: _pickled(value) for name, value in own_attributes(self._unprepared).items()}
        after = {name: _pickled(value) for name, value in own_attributes(copy).items()}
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

    def warm_up(self) -> None:
        """The first step records the policy, which takes seconds."""
        self._step(next(iter(self.venues)), np.ones(len(Line), np.float32))

    def traces(self, stage: Stage, count: int) -> list[Array]:
        return self._outputs.traces(stage, count)

    def _step(self, symbol: str, statement: Array) -> tuple[Array, Array] | None:
        stage = self.chart.stage(self.recent(symbol), self.reach)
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
    return [SignalFollower(trader, chart, {symbol: venue}, runtime) for symbol, venue in venues.items()]
