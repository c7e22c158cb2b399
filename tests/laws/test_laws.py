"""A minute of the search, on fixed seeds. `python -m tests.laws` goes on for as long as it is asked."""

import pytest

from tests.laws.cases import generate
from tests.laws.search import LAWS, attempt, describe, is_failure, shrink

_CASES = 8  # for each law, that it has something to say about


@pytest.mark.parametrize("law", LAWS)
def test_the_law_holds(law):
    first, held = 1000 * list(LAWS).index(law), 0
    for seed in range(first, first + 30 * _CASES):
        outcome = attempt(law, case := generate(seed))
        assert not is_failure(outcome), f"With --seed {seed}, {describe(law, case, outcome)}"
        if (held := held + (outcome is None)) == _CASES:
            return
    pytest.fail(f"Only {held} cases could be tried.")


def test_a_failure_is_shrunk_to_what_causes_it(monkeypatch):
    def no_holes(case):
        assert not any(listing.holes for listing in case.market.listings)

    monkeypatch.setitem(LAWS, "no_holes", no_holes)
    cases = (case for case in map(generate, range(100)) if len(case.market.listings) > 2 and case.settings)
    case, failure = next((case, found) for case in cases if (found := attempt("no_holes", case)))
    small, _ = shrink("no_holes", case, failure, seconds=float("inf"))
    assert [listing.holes for listing in small.market.listings] == [True]
    assert (small.settings, small.members[0].params) == ((), {})
    assert small.market.length < 10
