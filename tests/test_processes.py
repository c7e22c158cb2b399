import os
from contextlib import closing

import pytest

from backtest import InputError
from backtest.processes import WorkerProcess
from backtest.strategies.pva import trees


def test_a_worker_answers_whatever_is_printed_and_passes_on_errors():
    class Awkward(Exception):
        def __init__(self, one, other):
            super().__init__(one + other)

    def fail():
        raise Awkward("can", "not")

    with closing(WorkerProcess()) as worker:
        assert worker.call(lambda x: print("noise") or 2 * x, 21) == 42
        with pytest.raises(ZeroDivisionError):
            worker.call(divmod, 1, 0)
        with pytest.raises(RuntimeError, match="Awkward: cannot"):
            worker.call(fail)
        with pytest.raises(InputError, match="died with status 7"):
            worker.call(os._exit, 7)


def test_xgboost_without_libomp_says_what_to_install(monkeypatch):
    def load():
        raise ValueError("XGBoost Library (libxgboost.dylib) could not be loaded: @rpath/libomp.dylib")

    monkeypatch.setattr(trees, "_load", load)
    with pytest.raises(InputError, match="brew install libomp"):
        trees.require_xgboost()
    assert trees.in_worker(abs, -1) == 1
