"""What a strategy may use besides its bars."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from backtest.engine.indicators import Indicators


class Progress:
    """Where long work reports. This one stays silent."""

    def note(self, text: str) -> None:
        pass

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yields the function to call with each amount done."""
        yield lambda amount: None


@dataclass(frozen=True)
class Runtime:
    device: str = "auto"
    seed: int = 0
    check: bool = True  # for look-ahead
    whole_curve: bool = True  # a sweep wants only the figures
    version: str | None = None  # of a stored model to use
    versions: Mapping[str, str] = field(default_factory=dict)  # the same for single models, by their names
    only_stored: bool = False  # raise `Untrained` in place of training
    may_rest: bool = False  # a fold, a challenge's start or a live run may be too short for a forecast
    indicators: Indicators | None = None  # what the trials of a sweep share
    models: Path = Path("nets")
    progress: Progress = field(default_factory=Progress)
