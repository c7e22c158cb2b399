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
    progress, first_checked = ShownProgress(), not runner.job.check or workers.remote
    doubtful: list[int] = []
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
            nonlocal first_checked
            waiting = planned(rows)
            # The first is checked for look-ahead before any trial can have filled a cache of the user's.
            if not first_checked and (first := next(waiting, None)):
                row, combination, plan = first
                workers.train([plan])
                journal.add(combination, outcome := runner.measure(plan, check=True))
                put(row, combination, outcome)
            first_checked = True
            while batch := list(islice(waiting, workers.batch)):
                for number, outcome in workers.measure([plan for *_, plan in batch], len(table)):
                    row, combination, _ = batch[number]
                    journal.add(combination, outcome)
                    put(row, combination, outcome)
                    if runner.isolation.writes and not runner.isolation.apart:
                        doubtful.append(row)
            while doubtful and runner.isolation.apart:  # they too may have read what others left
                combination = table[row := doubtful.pop()][0]
                journal.add(combination, outcome := runner.measure(runner.plan(combination)))
                table.put(row, combination, outcome)

        yield fill


def passes_the_check(runner: TrialRunner, table: TrialTable, row: int) -> bool:
    """Check a finished trial for look-ahead. One that fails is recorded as such, or raises unless choosing."""
    if not runner.job.check:
        return True
    runner.train_missing([plan := runner.plan(combination := table[row][0])])
    if (outcome := runner.measure(plan, check=True)).error:
        table.put(row, combination, outcome)
    return not outcome.error
