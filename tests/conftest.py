import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from backtest import load_bars, simulate_bars

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_REAL_BARS = Path(os.environ["BACKTEST_DATA"]).resolve() if os.environ.get("BACKTEST_DATA") else None


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Every test starts in an empty workspace, on a machine without real bars."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BACKTEST_DATA", raising=False)
    return tmp_path


@pytest.fixture(scope="session")
def real_folder():
    if _REAL_BARS is None or not (_REAL_BARS / "EURUSD_M1.parquet").exists():
        pytest.skip("BACKTEST_DATA names no folder of real bars")
    return _REAL_BARS


@pytest.fixture(scope="session")
def real_bars(real_folder):
    return lambda symbol: load_bars(next(real_folder.glob(f"{symbol}_*.parquet")))


@pytest.fixture(scope="session")
def fortnight():
    return simulate_bars(start="2024-03-04", end="2024-03-16")


@pytest.fixture(scope="session")
def bolt():
    """The smallest Chronos, or a skip."""
    chronos = pytest.importorskip("chronos")
    try:
        return chronos.BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-tiny")
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs the command line in this process, and gives its exit status, output and errors."""
    from backtest.cli.main import main

    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["backtest", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return call
