"""One account on which strategies take over from each other, as the folds of a walk-forward do."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from backtest.broker.records import INSTRUCTION, Kind, new_instructions, order_of_each
from backtest.engine.bar_handler import BarHandler
from backtest.engine.drive import Decisions
from backtest.engine.signals import is_same_size
from backtest.engine.stage import Stage
from backtest.jit import Array

Turns = Sequence[tuple[Stage, Sequence[Decisions]]]  # each fold's stretch, and what was decided on it


def hand_over(turns: Turns, whole: Stage) -> Decisions:
    """The folds' decisions as those of one run."""
    every = [one for _, decisions in turns for one in decisions]
    deciders = sorted((decider for one in every for decider in one.deciders), key=attrgetter("number"))
    handlers: dict[int, BarHandler] = {}
    for decider in deciders:
        if isinstance(decider, BarHandler):
            decider.follow(handlers.get(decider.number))
            handlers[decider.number] = decider
    return Decisions(
        _in_order_of_service(np.concatenate(_without_repeats(turns, whole), dtype=INSTRUCTION), whole),
        deciders,
        checks=[check for one in every for check in one.checks],
        report_late=any(one.report_late for one in every),
        notes=[note for one in every for note in one.notes],
    )


def _without_repeats(turns: Turns, whole: Stage) -> list[Array]:
    """Each fold started from flat. Make a wanted position an order only where it differs from the last fold's."""
    wanted, parts, steps = dict[int, float](), list[Array](), whole.market.contracts["lot_step"]
    for stage, decisions in turns:
        firsts = {
            number: int(own.openings(symbol)[1])
            for own in stage.parts
            for symbol, number in own.numbers.items()
        }
        before, wanted = wanted, {number: lots for number, lots in wanted.items() if number not in firsts}
        for one in decisions:
            instructions, kept = one.instructions, np.ones(len(one.instructions), bool)
            targets = instructions["kind"] == Kind.TARGET
            for number in np.unique(instructions["symbol"][targets]).tolist():
                rows = np.flatnonzero(targets & (instructions["symbol"] == number))
                held, (first, last) = before.pop(number, 0.0), instructions["lots"][rows[[0, -1]]].tolist()
                kept[rows[0]] = not (np.isnan(first) or is_same_size(first, held, steps[number]))
                wanted[number] = held if np.isnan(last) else last
            # Partial take-profits go with the order that they follow.
            parts.append(instructions[kept[order_of_each(instructions)]])
        unwanted = [number for number, lots in before.items() if lots and number in firsts]
        parts += [new_instructions(1, kind=Kind.TARGET, symbol=one, bar=firsts[one]) for one in unwanted]
    return parts


def _in_order_of_service(instructions: Array, whole: Stage) -> Array:
    """Within a bar, member by member, and signals symbol by symbol. Weights and listed orders keep their own order."""
    numbers = instructions["symbol"]
    of_signals = np.isin(instructions["kind"], (Kind.TARGET, Kind.ENTRY, Kind.TAKE))
    owners = whole.market.contracts["owner"][numbers]
    return instructions[np.lexsort((numbers * of_signals, owners, instructions["bar"]))]
