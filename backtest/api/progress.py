"""Progress on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event

from backtest.engine.runtime import Progress


class _CompileNotice(event.Listener):
    """Without it, a first run is silent for all that time."""

    said = False

    def on_start(self, compiling: event.Event) -> None:
        if not self.said and compiling.data["dispatcher"].py_func.__module__ == "backtest.broker.advance":
            self.said = True
            print(
                "Compiling the broker. This takes about 20 seconds, and is kept for later runs.",
                file=sys.stderr,
            )

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())


class ShownProgress(Progress):
    def note(self, text: str) -> None:
        print(text, file=sys.stderr)

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        from rich import console, progress  # a run with no long work never needs them

        screen = console.Console(stderr=True)
        hidden = not (screen.is_terminal or screen.is_jupyter)
        with progress.Progress(console=screen, transient=True, refresh_per_second=4, disable=hidden) as bar:
            task = bar.add_task(description, total=total)
            yield lambda amount: bar.advance(task, amount)
