"""State that a strategy keeps in its module, class or closure is checked like state on `self`."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numpy as np
import pytest

from backtest import InputError, Signals, Strategy, run, sweep
from tests.engine.test_lookahead import refused

NOTEBOOK = """
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
import numpy as np
from sklearn.preprocessing import StandardScaler
from backtest import Signals, Strategy

CACHE, STATE, LEVEL, SCALER = {}, SimpleNamespace(), None, StandardScaler()

def in_a_dict(own, bars):
    return CACHE.setdefault("by symbol", {}).setdefault(own.symbol, level(bars))

def in_a_global(own, bars):
    global LEVEL
    LEVEL = level(bars) if LEVEL is None else LEVEL
    return LEVEL

def on_an_object(own, bars):
    return vars(STATE).setdefault("level", level(bars))

def on_the_class(own, bars):
    if not hasattr(own, "level"):
        type(own).level = level(bars)
    return own.level

def in_a_default(own, bars, cache={}):
    return cache.setdefault(own.symbol, level(bars))

LISTED = []

def in_a_list(own, bars):
    LISTED.extend([] if LISTED else [level(bars)])
    return LISTED[0]

@dataclass
class Store:
    levels: dict = field(default_factory=dict)

    @property
    def first(self):
        return next(iter(self.levels.values()))

class Filling(Store):
    def fill(self, own, bars):
        assert isinstance(self, Store) and isinstance(own, (Vectorised, Stepped))
        self.levels.setdefault(own.symbol, level(bars))
        return super(Filling, self).first

behind_a_method = partial(Filling().fill)

def in_an_imported_module(own, bars):
    from notebook import CACHE
    return CACHE.setdefault(own.symbol, level(bars))

def once(function):
    found = None
    def remembered(own, bars):
        nonlocal found
        found = function(own, bars) if found is None else found
        return found
    return remembered

@once
def in_a_closure(own, bars):
    return level(bars)

class Vectorised(Strategy):
    def signals(self, bars):
        return Signals(lots=0.1 * np.sign(kept(self, bars)[bars.index] - bars.close))

class Stepped(Strategy):
    def prepare(self, bars):
        kept(self, bars)

    def on_bar(self, ctx):
        if ctx.index % 50 == 0:
            ctx.target(0.1 * np.sign(kept(self, ctx.bars.to_frame(1))[ctx.time] - ctx.close))

class Scaled(Strategy):
    def prepare(self, bars):
        SCALER.fit(bars[["close"]])

    def on_bar(self, ctx):
        ctx.target(0.1 * np.sign(SCALER.mean_[0] - ctx.close))
"""
PLACES = ["in_a_dict", "in_a_global", "on_an_object", "on_the_class", "in_a_default", "in_a_closure"]
PLACES += ["in_a_list", "behind_a_method", "in_an_imported_module"]


@pytest.fixture
def notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "notebook", module := ModuleType("notebook"))
    exec(NOTEBOOK, vars(module))
    return module


@pytest.fixture
def bars(fortnight):
    return {"SYNTH": fortnight.iloc[:2000]}


@pytest.mark.parametrize("kind", ["Vectorised", "Stepped"])
@pytest.mark.parametrize("place", PLACES)
def test_a_leak_that_is_kept_outside_is_refused_at_every_run(notebook, bars, place, kind):
    notebook.kept, notebook.level = getattr(notebook, place), lambda bars: 0 * bars.close + bars.close.mean()
    for _ in range(2):
        with pytest.raises(InputError, match="Look-ahead"):
            run(getattr(notebook, kind), bars)


@pytest.mark.parametrize("kind", ["Vectorised", "Stepped"])
@pytest.mark.parametrize("place", PLACES)
def test_a_causal_cache_runs_and_is_left_with_the_real_values(notebook, bars, place, kind):
    notebook.kept, notebook.level = getattr(notebook, place), lambda bars: bars.close.ewm(span=50).mean()
    first, again = (run(getattr(notebook, kind), bars, check=check).metrics for check in (True, False))
    assert first == again and first["trades"]


def test_a_global_scaler_that_prepare_fits_is_refused(notebook, bars):
    with pytest.raises(InputError, match="Look-ahead"):
        run(notebook.Scaled, bars)


def test_a_sweeps_threads_share_a_cache_unharmed(bars):
    cache = {}

    class Cached(Strategy):
        span: int = 20
        lots: float = 0.1

        def signals(self, bars):
            mean = cache.setdefault(self.span, bars.close.ewm(span=self.span).mean())
            return Signals(lots=self.lots * np.sign(mean[bars.index] - bars.close))

    grid = {"span": [20, 50], "lots": [0.1, 0.2, 0.3]}
    threaded = sweep(Cached, bars, grid=grid, workers=3)
    cache.clear()
    assert threaded.equals(sweep(Cached, bars, grid=grid, workers=1, check=False))


ticks = 0


@pytest.mark.parametrize("shift", [0, -1])
def test_what_another_thread_writes_meanwhile_stays(bars, shift):
    def tick():
        global ticks
        ticks += 1

    asked, answered = threading.Semaphore(0), threading.Semaphore(0)

    class Waiting(Strategy):
        def signals(self, bars):
            asked.release()
            answered.acquire()
            return Signals(lots=0.1 * (bars.close.shift(shift) > bars.open))

    calls, before = 0, ticks
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, Waiting, bars)
        while not running.done():
            if asked.acquire(timeout=0.01):
                tick()
                calls += 1
                answered.release()
    assert (ticks - before, calls > 5, bool(running.exception())) == (calls, True, bool(shift))


def test_only_the_real_call_writes_to_the_users_objects(bars):
    lengths, latest, random = [], np.zeros(1), np.random.default_rng(0)

    class Noting(Strategy):
        calls = 0

        def signals(self, bars):
            global ticks
            ticks += 1
            Noting.calls += 1
            lengths.append(len(bars))
            latest[0] = bars.close.iloc[-1]
            return Signals(lots=0.1 * (bars.close > bars.open) * (random.random() < 2))

    before = ticks
    run(Noting, bars)
    assert (ticks - before, Noting.calls, lengths, latest[0]) == (1, 1, [2000], bars["SYNTH"].close.iloc[-1])
    assert random.random() == np.random.default_rng(0).random(2)[1]


def rises(bars, shift):
    return bars.close.shift(shift) > bars.open


@pytest.mark.parametrize("shift", [0, -1])
def test_code_that_cannot_work_as_a_copy_is_checked_as_itself(bars, shift):
    class Pickling(Strategy):
        def signals(self, bars):
            return Signals(lots=0.1 * pickle.loads(pickle.dumps(rises))(bars, shift))

    assert refused(Pickling, bars) == bool(shift)
