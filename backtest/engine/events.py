"""Call `on_bar` at the close of every bar."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from backtest.broker.ledger import Ledger
from backtest.engine.context import Context, Fill
from backtest.engine.desk import Desk
from backtest.engine.history import end_at_cursor
from backtest.engine.stage import Stage, take_turns
from backtest.jit import Array


class Handlers(NamedTuple):
    strategy: object
    indicators: dict[str, Array]
    kept: list[str]  # the attributes in which `prepare` left a value for each bar
    on_bar: Callable[[Context], None]
    on_fill: Callable[[Context, Fill], None] | None


def trade_bar_by_bar(
    stage: Stage,
    handlers: Sequence[Handlers],
    sent: list[tuple[Any, ...]] | None = None,
    until: int | None = None,
) -> Ledger:
    """`handlers` are in the order of the stage's symbols. Every instruction is added to `sent`, if given.

    Bars that open at the time `until` or later are not decided on.
    """

    def note_deals(first: int) -> None:
        for number, ctx in enumerate(contexts):
            if (volume := longs[number] - shorts[number]) != volumes[number]:
                ctx.position, volumes[number] = ctx._lots(volume), volume
            if handlers[number].on_fill:
                unheard[number] += ctx._fills_from(first)

    stage.require_aligned_bars()
    desk = Desk(stage, note_deals, sent)
    longs, shorts = desk.exposures["long_volume"].data, desk.exposures["short_volume"].data
    volumes = [0] * len(handlers)
    contexts = [
        Context(desk, symbol, own.indicators) for symbol, own in zip(stage.symbols, handlers, strict=True)
    ]
    for ctx, own in zip(contexts, handlers, strict=True):
        end_at_cursor(own.strategy, own.kept, ctx)
    unheard: list[list[Fill]] = [[] for _ in contexts]
    turns = [np.asarray(ctx._next_bars) for ctx in contexts]
    if until is not None:
        ends = [np.searchsorted(ctx._times[ctx._first :], until) for ctx in contexts]
        turns = [bars[:end] for bars, end in zip(turns, ends, strict=True)]
    for number, start, stop in take_turns(turns):
        ctx, fills, (*_, on_bar, on_fill) = contexts[number], unheard[number], handlers[number]
        try:
            for ctx.index, bar in enumerate(ctx._next_bars[start:stop], ctx._first + start):  # noqa: B020
                if bar > desk.quiet:
                    desk.catch_up(bar)
                while fills and on_fill:
                    on_fill(ctx, fills.pop(0))
                on_bar(ctx)
        except Exception as error:
            error.add_note(f"(at the {ctx.symbol} bar of {ctx.time:%Y-%m-%d %H:%M:%S})")
            raise
    return desk.finish()
