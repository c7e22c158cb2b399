"""One account on which strategies take over from each other, as the folds of a walk-forward do."""

from collections.abc import Iterable, Sequence

import numpy as np

from backtest.broker.ledger import Ledger
from backtest.broker.records import INSTRUCTION, Kind, new_instructions, order_of_each
from backtest.engine.bar_handler import BarHandler
from backtest.engine.drive import Decisions, Driver
from backtest.engine.signals import is_same_size
from backtest.engine.stage import Stage
from backtest.jit import Array


def hand_over(turns: Iterable[tuple[Stage, Sequence[Decisions]]], whole: Stage) -> Ledger:
    """Each of `turns` is a fold's stretch and what was decided on it.

    `on_bar` trades a fold before the next is asked for, since `fit` may learn into a class or a module.
    """
    driver, wanted, handlers = Driver(whole), dict[int, float](), dict[int, BarHandler]()
    unsent = [new_instructions(0)]
    for stage, decisions in turns:
        unsent += _without_repeats(stage, decisions, wanted, whole)
        for decider in (decider for one in decisions for decider in one.deciders):
            if isinstance(decider, BarHandler):
                decider.follow(handlers.get(decider.number))
                handlers[decider.number] = decider
        driver.add(decisions)
        if handlers:
            known, until = _in_order_of_service(unsent, whole), stage.own_bars().stop
            driver.decide(known[known["bar"] < until], until)
            unsent = [known[known["bar"] >= until]]  # the next fold may have some to serve before them
    return driver.finish(_in_order_of_service(unsent, whole))


def _without_repeats(
    stage: Stage, decisions: Sequence[Decisions], wanted: dict[int, float], whole: Stage
) -> list[Array]:
    """Each fold started from flat. Make a position an order only where it differs from what was last `wanted`."""
    parts, steps = list[Array](), whole.market.contracts["lot_step"]
    firsts = {
        number: int(own.openings(symbol)[1]) for own in stage.parts for symbol, number in own.numbers.items()
    }
    before = {number: wanted.pop(number, 0.0) for number in firsts}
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
    unwanted = [number for number, lots in before.items() if lots]
    return parts + [new_instructions(1, kind=Kind.TARGET, symbol=one, bar=firsts[one]) for one in unwanted]


def _in_order_of_service(parts: list[Array], whole: Stage) -> Array:
    """Within a bar, member by member, and signals symbol by symbol. Weights and listed orders keep their own order."""
    instructions = np.concatenate(parts, dtype=INSTRUCTION)
    numbers = instructions["symbol"]
    of_signals = np.isin(instructions["kind"], (Kind.TARGET, Kind.ENTRY, Kind.TAKE))
    owners = whole.market.contracts["owner"][numbers]
    return instructions[np.lexsort((numbers * of_signals, owners, instructions["bar"]))]
