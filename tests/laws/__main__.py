"""Search for a case that breaks a law: `python -m tests.laws --minutes 30`."""

import argparse
import itertools
import random
import sys
import time
import traceback
from collections import Counter

from tests.laws.cases import generate
from tests.laws.search import LAWS, attempt, describe, is_failure, shrink


def main():
    parser = argparse.ArgumentParser("python -m tests.laws", description=__doc__)
    parser.add_argument("--minutes", type=float, default=1, help="How long to search.")
    parser.add_argument("--seed", type=int, help="The first seed. By default, a fresh one.")
    parser.add_argument("--cases", type=int, help="Stop after this many seeds.")
    parser.add_argument(
        "--law", action="append", help=f"Only those whose name holds this: {', '.join(LAWS)}."
    )
    parser.add_argument("--all", action="store_true", help="List every failure, and shrink none.")
    options = parser.parse_args()
    names = [name for name in LAWS if any(part in name for part in options.law or [""])]
    if not names:
        parser.error(f"no law is named like {options.law[0]}")
    first = random.randrange(10**9) if options.seed is None else options.seed
    print(f"Seeds from {first}", flush=True)
    end, held, failed = time.monotonic() + 60 * options.minutes, Counter(), Counter()
    for seed, name in _attempts(itertools.islice(itertools.count(first), options.cases), names):
        if time.monotonic() > end:
            break
        outcome = attempt(name, case := generate(seed))
        held[name] += outcome is None
        if not is_failure(outcome):
            continue
        failed[name] += 1
        print(
            f"--law {name} --seed {seed} --cases 1: {type(outcome).__name__}: {outcome}".splitlines()[0],
            flush=True,
        )
        if not options.all:
            case, outcome = shrink(name, case, outcome)
            if not isinstance(outcome, AssertionError):
                traceback.print_exception(outcome)
            sys.exit(describe(name, case, outcome))
    print(
        f"\n{'Held':>6} {'Failed':>6}",
        *(f"{held[name]:6} {failed[name]:6}  {name}" for name in names),
        sep="\n",
    )
    print(f"{held.total():6} {failed.total():6}  in all, up to seed {seed}")
    sys.exit(bool(failed))


def _attempts(seeds, names):
    return ((seed, name) for seed in seeds for name in names)


if __name__ == "__main__":
    main()
