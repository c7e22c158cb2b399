import errno
from pathlib import Path

import pytest

from backtest import InputError, run, train
from backtest.learning.storage.store import versions_folder
from tests.learning.small import Mine, market


def test_a_full_disk_does_not_cost_the_training(monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        unstored = run(Mine(epochs=2), market(4))
        assert (
            capsys.readouterr().err.count("No space left on device. The model is used, but not stored") == 1
        )
        with pytest.raises(InputError, match="could not be stored in nets"):
            train(Mine(epochs=1), market(4))
    assert unstored.metrics == run(Mine(epochs=2), market(4)).metrics


def test_a_store_under_a_name_that_windows_reserves_still_opens():
    assert versions_folder(Path("nets"), "Mine", "CON") == Path("nets/mine/-CON")
    Path("nets/mine/CON").mkdir(parents=True)
    assert versions_folder(Path("nets"), "Mine", "CON") == Path("nets/mine/CON")
