"""Try the laws on generated cases, and make a case that breaks one as small as it can be."""

import tempfile
import time
from contextlib import chdir, redirect_stderr
from io import StringIO

from backtest import InputError
from tests.laws import any_form, books, known_early, nothing_ignored, one_result
from tests.laws.cases import simpler
from tests.laws.drivers import Inapplicable

LAWS = {
    f"{law.__module__.rpartition('.')[2]}.{law.__name__}": law
    for law in (
        known_early.in_a_run,
        known_early.in_a_walk_forward,
        one_result.as_a_sweep_row,
        one_result.as_the_winner_of_a_sweep,
        one_result.as_a_portfolio_of_one,
        one_result.as_a_member_among_others,
        one_result.as_the_start_of_a_challenge,
        one_result.as_a_walk_forward,
        one_result.as_its_run_folder,
        one_result.as_a_replay,
        one_result.on_a_terminal,
        nothing_ignored.a_hook_is_called_or_refused,
        nothing_ignored.wrapping_a_hook_changes_nothing,
        nothing_ignored.a_key_has_an_effect_or_is_refused,
        nothing_ignored.a_members_key_is_used_or_refused,
        nothing_ignored.a_column_has_an_effect_or_is_refused,
        any_form.symbols_in_another_order,
        any_form.dates_written_another_way,
        any_form.files_in_place_of_frames,
        books.deals_are_at_the_prices_of_the_bars,
        books.profits_follow_from_the_deals,
        books.equity_follows_from_the_deals,
        books.metrics_follow_from_the_tables,
        books.the_folder_the_page_and_the_terminal_agree,
    )
}


def attempt(name, case):
    """What the law raises on the case, if anything. Each attempt has a workspace of its own."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        chdir(folder),
        redirect_stderr(StringIO()),
    ):
        try:
            LAWS[name](case)
        except Exception as error:
            # Each way of running checks `warm_up` on bars of its own, so one may refuse what another took.
            is_too_short = isinstance(error, InputError) and "warm_up: " in str(error)
            return Inapplicable(error) if is_too_short else error
    return None


def is_failure(outcome):
    return outcome is not None and not isinstance(outcome, Inapplicable)


def shrink(name, case, failure, seconds=120):
    """Take things away for as long as the law fails in the same way, and there is time."""
    end = time.monotonic() + seconds
    while True:
        attempts = ((smaller, attempt(name, smaller)) for smaller in simpler(case) if time.monotonic() < end)
        found = next((pair for pair in attempts if type(pair[1]) is type(failure)), None)
        if found is None:
            return case, failure
        case, failure = found


def describe(name, case, failure):
    return f"{name} fails on\n\n    {case}\n\n{type(failure).__name__}: {failure}"
