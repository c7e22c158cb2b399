"""Seeded runs on the fake terminal under every fault.

In every tenth, the program is a process of its own, which SIGKILL ends. In the others an exception stands for that.

python -m benchmarks.live_faults [--runs 1000] [--first 0]
"""

import argparse
import multiprocessing
import traceback
from collections import Counter

from tests.live.fake_terminal import Killed
from tests.live.faults import in_this_process, run_with_faults


class Remote:
    """The fake terminal, which lives on in the parent."""

    def __init__(self, pipe):
        self._pipe = pipe

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        def call(*arguments):
            self._pipe.send((name, arguments))
            return self._pipe.recv()

        return call


def in_a_process(fake, live):
    ours, theirs = multiprocessing.Pipe()

    def child():
        with fake.installed(package := Remote(theirs)):
            live(package)

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    theirs.close()
    try:
        while True:
            name, arguments = ours.recv()
            ours.send(getattr(fake, name)(*arguments))
    except EOFError:
        process.join()
        assert process.exitcode == 0, "the program failed"
    except Killed:
        fake.shutdown()
    finally:
        process.kill()
        process.join()
        ours.close()


def main(seeds):
    run_with_faults(0)  # loads the compiled broker, for every child
    counts, failed = Counter(), []
    for seed in seeds:
        try:
            counts += run_with_faults(seed, in_this_process if seed % 10 != 5 else in_a_process)
        except Exception:
            failed.append(seed)
            print(f"Seed {seed}:", traceback.format_exc(limit=-2), flush=True)
        if seed % 100 == 99:
            print(f"Up to seed {seed}", flush=True)
    print(f"{len(seeds):,} runs; these failed: {failed}")
    print(*(f"  {name:<16}{count:>8,}" for name, count in sorted(counts.items())), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    main(range(arguments.first, arguments.first + arguments.runs))
