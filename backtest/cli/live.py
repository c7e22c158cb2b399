"""The `live` and `reconcile` commands. Each imports what it needs, so that `--help` is instant."""

import sys
import webbrowser
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from backtest.cli.jobs import Changes, DataPath, Open, RunFile, read_job, read_settings
from backtest.cli.stopping import asked_to_stop

if TYPE_CHECKING:
    from backtest.live.reconcile import Reconciliation

ServerZone = Annotated[
    str,
    typer.Option(
        metavar="ZONE", help="Of the MetaTrader server's clock, such as NY+7, UTC or Europe/Athens."
    ),
]


def live(
    context: typer.Context,
    file: RunFile,
    venue: Annotated[Literal["mt5", "replay"], typer.Option(help="A terminal, or the test period's bars.")],
    data: DataPath = None,
    changes: Changes = None,
    out: Annotated[Path | None, typer.Option(help="The live folder. By default, one in reports/.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Send no order, and fill on the simulator.")
    ] = False,
    real: Annotated[bool, typer.Option("--real", help="Allow an account that is not a demo.")] = False,
    magic: Annotated[
        int | None,
        typer.Option(min=1, max=2**63 - 1, help="Marks its orders. By default, from the file's name."),
    ] = None,
    timezone: ServerZone = "NY+7",
    max_lots: Annotated[float, typer.Option(min=0, help="Stop before holding more of one symbol.")] = 10,
    max_orders: Annotated[int, typer.Option(min=1, help="Stop before sending more in a minute.")] = 30,
) -> None:
    """Trade bar by bar through a MetaTrader 5 terminal. The same command carries on after a stop."""
    from backtest.engine.stage import EmptyPeriod
    from backtest.folders import safe_name
    from backtest.live.dealer import Guards
    from backtest.live.journal import writing
    from backtest.live.reconcile import check_live_folder
    from backtest.live.session import TerminalSession, replay_run
    from backtest.live.terminal import Halt, open_terminal

    kind = "replay" if venue == "replay" else "dry-run" if dry_run else "live"
    folder = out or Path("reports") / f"{safe_name(file.stem)}-{kind}"
    check_live_folder(folder)
    if venue == "replay":
        inputs = read_job(context, file, data, changes)
        with writing(folder) as journal:
            _report(replay_run(*inputs, journal), folder)
        return
    strategy, job = read_settings(context, file, data, changes)
    guards = Guards(magic or zlib.crc32(file.stem.encode()) % 10**9 + 1, real, max_lots, max_orders)
    with open_terminal(timezone) as terminal, writing(folder) as journal:
        session = TerminalSession(terminal, journal, guards, dry_run, partial(print, flush=True))
        if not (started := session.start(job, strategy, lambda: False)):
            return
        try:
            with asked_to_stop() as stopped:
                session.run(stopped)
        except Halt as halt:
            halt.add_note(
                "Trading has stopped. Positions and orders are still at the broker, with their stop-losses."
            )
            raise
        with suppress(EmptyPeriod):
            _report(started.reconcile(), folder)


def reconcile(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A live folder. Its run may still be going.")],
    show: Open = False,
) -> None:
    """Backtest the bars that a live run saw, and compare the two."""
    from backtest.live.folder import REPLAY, LiveFolder
    from backtest.live.journal import reading
    from backtest.live.reconcile import check_live_folder

    with reading(folder) as journal:
        check_live_folder(folder)
        found = LiveFolder.reopen(journal).reconcile()
    if found.venue != REPLAY:  # its folder is complete, and has orders that its journal lacks
        found.save(folder)
    _print_differences(found)
    print(f"Report: {(page := folder / 'report.html')}")
    if show:
        webbrowser.open(page.resolve().as_uri())


def _report(found: "Reconciliation", folder: Path) -> None:
    from backtest.cli.summary import print_summary

    print_summary(found.live, found.save(folder, sys.argv[1:]))
    print("", "Against the backtest of the same bars:", *found.sentences(), sep="\n")


def _print_differences(found: "Reconciliation") -> None:
    from backtest.cli.summary import table_lines

    lines, odd = found.sentences(), found.positions[found.positions["outcome"].isin(["missed", "extra"])]
    for one in odd.head(10).itertuples():
        what = f"{one.outcome:<7}{one.time:%Y-%m-%d %H:%M} {one.side} {one.symbol}"
        lines.append(f"  {what}: a difference of {one.difference:+,.2f}")
    lines += [f"  and {len(odd) - 10:,} more"] * (len(odd) > 10)
    if found.costs:
        lines += ["", *table_lines(found.cost_rows()), ""]
        lines.append(f"A backtest pays what this run paid with {found.matching_costs()}")
    print(*lines, sep="\n")
