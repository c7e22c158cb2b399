"""On a scheduler and workers of our own, on this machine."""

import contextlib
import itertools
import json
import os
import pickle
import subprocess
import sys
import time
from pathlib import Path, PureWindowsPath

import pandas as pd
import psutil
import pytest
import torch
from distributed import Client

from backtest import InputError, optimise, train, walk_forward
from backtest.api.loading import find_strategy
from backtest.sweeps.journal import Journal
from backtest.sweeps.packing import pack
from tests.learning.small import AMCT, DUET, PVA, STOCKFORMER, Mine, market, stocks

ROOT = Path(__file__).parents[2]
TEST = {"start": "2024-03-14"}
BRIEFLY = {"preset": "small", "epochs": 1, "epoch_size": 512, "validation_size": 128}


class Nodes:
    """Each is in an empty folder of its own."""

    def __init__(self, folders):
        self._folders, self._file, self.processes = folders, folders.mktemp("cluster") / "address.json", []
        self.scheduler = self._start("scheduler", "--port", "0")
        with Client(scheduler_file=self._file, timeout=60):
            self.address = json.loads(self._file.read_text())["address"]

    def _start(self, *arguments):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *local, "--scheduler-file", self._file]
        folder, environment = self._folders.mktemp("node"), os.environ | {"PYTHONPATH": str(ROOT)}
        self.processes.append(
            subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)
        )
        return self.processes[-1]

    def add_workers(self, count, *options):
        workers = [self._start("worker", "--nthreads", "1", *options) for _ in range(count)]
        with Client(self.address, timeout=60) as client:
            client.wait_for_workers(count, timeout=60)
        return workers

    def close(self):
        for process in self.processes:
            for child in (
                psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ()
            ):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            process.kill()
            process.wait()


@pytest.fixture
def cluster(tmp_path_factory):
    with contextlib.closing(Nodes(tmp_path_factory)) as nodes:
        yield nodes


@pytest.fixture(scope="module")
def documented(tmp_path_factory):
    """Its worker is a nanny's child, which `multiprocessing` allows no children of its own."""
    with contextlib.closing(Nodes(tmp_path_factory)) as nodes:
        nodes.add_workers(1)
        yield nodes.address


@pytest.mark.parametrize(
    ("name", "params", "axis"),
    [
        ("pva", PVA, {"hold": [3, 12]}),
        ("duet", DUET, {"costs.spread": [1, 2]}),
        ("amct", AMCT, {"costs.spread": [1, 2]}),
        ("duet-forecast", BRIEFLY, {"hold": [3, 12]}),
        ("recurrent", BRIEFLY, {"hold": [3, 12]}),
        ("stockformer", STOCKFORMER | BRIEFLY, {"hold": [3, 12]}),
        ("stockformer-panel", STOCKFORMER | BRIEFLY | {"top_k": 3, "drop": 1}, {"top_k": [2, 3]}),
    ],
)
def test_every_built_in_model_trains_and_is_swept_there(documented, capsys, name, params, axis):
    bars = stocks() if "panel" in name else market(4)
    options = {"params": params, "sweep": {"grid": axis, "min_trades": 0, "objective": "net_profit"}}
    remote = optimise(name, bars, scheduler=documented, **options)
    notes = capsys.readouterr().err
    assert ("on the cluster" in notes, "epoch" in notes) == (True, False)
    assert remote.trials["error"].isna().all()
    pd.testing.assert_frame_equal(remote.trials, optimise(name, bars, **options).trials)


def test_a_training_that_fails_there_says_so(documented, capsys):
    class NeedsFile(Mine):
        def network(self, features):
            Path("only here.txt").read_text()
            return super().network(features)

    Path("only here.txt").touch()
    assert not train(NeedsFile(epochs=1), market(4), scheduler=documented)["SYNTH"]["reused"]
    assert "could not train" in (notes := capsys.readouterr().err)
    assert "only here.txt" in notes


@pytest.mark.parametrize(("victim", "message"), [(0, "no longer answers"), (1, "Every worker")])
def test_a_dead_cluster_gets_one_message_and_costs_no_trial(
    cluster, monkeypatch, capfd, caplog, victim, message
):
    cluster.add_workers(1, "--no-nanny")
    monkeypatch.setattr("backtest.sweeps.cluster._PATIENCE", 8)  # a busy machine's scheduler takes seconds
    add, added = Journal.add, itertools.count(1)

    def add_and_kill(self, *trial):
        add(self, *trial)
        if next(added) == 5:
            cluster.processes[victim].kill()

    monkeypatch.setattr(Journal, "add", add_and_kill)
    strategy = find_strategy("breakout.py:Breakout", ROOT / "strategies")
    options = {"sweep": {"grid": {"lookback": range(10, 70)}}, "check": False}
    with pytest.raises(InputError, match=message):
        optimise(strategy, market(4), scheduler=cluster.address, **options)
    assert (capfd.readouterr().err.strip(), caplog.text) == ("", "")
    kept = next(added) - 1
    optimise(strategy, market(4), workers=1, **options)
    assert f"Resuming: {kept} trials" in capfd.readouterr().err


def test_what_is_sent_needs_neither_our_system_nor_our_gpu(monkeypatch):
    class Elsewhere(type(Path())):
        as_posix = PureWindowsPath("nets\\own").as_posix

    moved = []
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "cpu", lambda tensor: moved.append(tensor) or torch.ones(tensor.shape))
        packed = pack([Elsewhere(), torch.device("cuda:1"), torch.nn.Linear(2, 1, device="meta")])
    path, device, layer = pickle.loads(packed)
    assert (type(path), path, device) == (type(Path()), Path("nets/own"), torch.device("cpu"))
    assert (len(moved), layer(torch.ones(2)).item()) == (2, 3)


def test_a_cluster_gives_the_local_results_even_when_a_worker_is_killed(cluster, monkeypatch):
    address, workers = cluster.address, cluster.add_workers(2, "--no-nanny")
    Path("own_sizes.py").write_text("LOTS = 0.2")
    Path("own.py").write_text(
        "import own_sizes\n" + (ROOT / "strategies/breakout.py").read_text().replace("0.1", "own_sizes.LOTS")
    )
    strategy = find_strategy("own.py:Breakout", Path())
    options = {
        "sweep": {"grid": {"lookback": range(10, 50), "fills": ["worst", "best"]}},
        "test": TEST,
        "check": False,
    }
    local = optimise(strategy, market(), workers=1, **options)

    add, added = Journal.add, itertools.count(1)

    def add_and_kill(self, *trial):
        add(self, *trial)
        if next(added) == 20:
            workers[0].kill()
            time.sleep(0.1)

    monkeypatch.setattr(Journal, "add", add_and_kill)
    remote = optimise(strategy, market(), scheduler=address, **options)
    assert workers[0].poll() is not None
    pd.testing.assert_frame_equal(remote.trials, local.trials)
    assert (remote.metrics, remote.description["sweep"]) == (local.metrics, local.description["sweep"])

    # Models are trained there and stored here.
    bars = market(4) | {"EURUSD": market(4)["SYNTH"].iloc[50:]}
    models = train(Mine(epochs=1), bars, scheduler=address, test={"start": "2024-03-07"})
    assert [model["reused"] for model in models.values()] == [True, True]
    walked = walk_forward(Mine(epochs=1), market(4), scheduler=address, walk_forward={"folds": 2})
    assert [fold["models"]["SYNTH"]["reused"] for fold in walked.description["folds"]] == [True, True]
    Path("nets").rename("from the cluster")
    assert walk_forward(Mine(epochs=1), market(4), walk_forward={"folds": 2}).metrics == pytest.approx(
        walked.metrics
    )
