"""Fill a table of trials: from the journal where an earlier attempt got that far, and from workers otherwise."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from backtest.api.progress import ShownProgress
from backtest.errors import InputError
from backtest.sweeps.journal import Journal
from backtest.sweeps.table import TrialTable
from backtest.sweeps.trials import Outcome, Plan, TrialRunner
from backtest.sweeps.workers import Workers

Rows = Iterable[tuple[int, dict[str, Any]]]  # each with its combination


@contextmanager
def measuring(runner: TrialRunner, workers: Workers, table: TrialTable) -> Iterator[Callable[[Rows], None]]:
    """Yields the function that fills rows. It plans a batch at a time, so the first trials end at once."""
    progress = ShownProgress()
    with Journal(runner) as journal, workers, progress.task("Trials", len(table)) as advance:
        if len(journal):
            progress.note(f"Resuming: {len(journal):,} trials are already done.")

        def put(row: int, combination: dict[str, Any], outcome: Outcome) -> None:
            table.put(row, combination, outcome)
            advance(1)

        def planned(rows: Rows) -> Iterator[tuple[int, dict[str, Any], Plan]]:
            for row, combination in rows:
                if earlier := journal.get(combination):
                    put(row, combination, earlier)
                    continue
                try:
                    yield row, combination, runner.plan(combination)
                except InputError as error:
                    if not runner.choosing:
                        raise
                    put(row, combination, Outcome(None, None, str(error)))

        def fill(rows: Rows) -> None:
            waiting = planned(rows)
            while batch := list(islice(waiting, workers.batch)):
                for number, outcome in workers.measure([plan for *_, plan in batch], len(table)):
                    row, combination, _ = batch[number]
                    journal.add(combination, outcome)
                    put(row, combination, outcome)

        yield fill
