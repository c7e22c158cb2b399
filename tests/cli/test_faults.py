"""Signals, full disks and other people's consoles."""

import errno
import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from backtest import simulate_bars

ROOT = str(Path(__file__).parents[2])
STRATEGY = """
import os, signal, time
from pathlib import Path
from backtest import Signals, Strategy

def hang():
    '''While there is a file `hang`. Like compiled code, it ignores KeyboardInterrupt.'''
    os.mkdir(f"hanging-{time.time_ns()}")
    while os.path.exists("hang"):
        try:
            time.sleep(0.05)
        except KeyboardInterrupt:
            pass

class Vector(Strategy):
    number: int = 0

    def signals(self, bars):
        if self.number > 20 and os.path.exists("hang"):
            hang()
        return Signals(lots=0.1 * (bars.close.diff(1 + self.number % 7) > 0))

class Loop(Strategy):
    number: int = 0

    def on_bar(self, ctx):
        if self.number > 20 and os.path.exists("hang"):
            hang()
        if not ctx.positions:
            ctx.buy(0.1, sl_points=20 + self.number, tp_points=50)
"""


def write_job(name="Vector", trials=30):
    simulate_bars(start="2024-03-04", end="2024-03-06").to_parquet("SYNTH.parquet")
    Path("own.py").write_text(STRATEGY)
    Path("job.yaml").write_text(
        f"strategy: own.py:{name}\ndata: {{symbols: [SYNTH], path: SYNTH.parquet}}\ncheck: false\n"
        f"sweep: {{grid: {{number: {{low: 1, high: {trials}}}}}, min_trades: 1}}"
    )


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(os.name == "nt", reason="its signals cannot be sent to one process")
@pytest.mark.parametrize(
    ("name", "workers", "way"),
    [("Vector", 2, "SIGINT"), ("Vector", 1, "SIGINT"), ("Loop", 2, "SIGTERM"), ("Loop", 2, "SIGKILL")],
)
def test_a_signal_ends_a_large_sweep_and_its_workers_and_keeps_its_trials(command, name, workers, way):
    write_job(name, 100_000)
    Path("hang").touch()
    # A shell's background jobs, such as these tests may be, ignore Ctrl-C.
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    start += "from backtest.cli.main import main; main()"
    arguments = [sys.executable, "-c", start, "sweep", "job.yaml", "--workers", str(workers)]
    environment = os.environ | {"PYTHONPATH": ROOT}
    with subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: len(list(Path().glob("hanging-*"))) == workers)
            time.sleep(0.5)
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(number := getattr(signal, way))
            errors = process.communicate(timeout=60)[1]
            wait_until(lambda: all(map(has_ended, children)))
        finally:
            Path("hang").unlink()
            process.kill()
    assert len(children) == (workers if name == "Loop" else 0)
    assert process.returncode == (-number if way == "SIGKILL" else 128 + number)
    assert "Traceback" not in errors
    status, _, notes = command(
        "sweep", "job.yaml", "--workers", 1, "--set", "sweep.grid.number={low: 1, high: 22}"
    )
    assert (status, "Resuming: 20 trials" in notes) == (0, True)
    assert not any(Path("reports/.sweeps").iterdir())


def full(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("verb", ["run", "sweep", "walk-forward", "train"])
def test_a_place_that_cannot_be_written_in_is_refused_before_the_work(command, monkeypatch, verb):
    write_job()
    monkeypatch.setattr(Path, "write_bytes", full)
    monkeypatch.setattr("backtest.api.run.Stages.__init__", None)
    folder = "nets" if verb == "train" else "reports"
    assert command(verb, "job.yaml") == (
        2,
        "",
        f"Error: Cannot write in {folder}: No space left on device.\n",
    )


@pytest.mark.parametrize(("verb", "resumed"), [("run", 0), ("sweep", 1), ("walk-forward", 2)])
def test_a_disk_that_fills_up_costs_no_result(command, monkeypatch, verb, resumed):
    write_job(trials=3)
    changes = ["--set", "walk_forward.folds=2"] * (verb == "walk-forward")
    with monkeypatch.context() as patch:
        patch.setattr(pd.DataFrame, "to_parquet", full)
        status, output, errors = command(verb, "job.yaml", *changes)
    assert (status, "Verdict: " in output, "Report: " in output) == (2, True, False)
    assert errors.endswith("Error: Cannot write in reports: No space left on device.\n")
    status, again, notes = command(verb, "job.yaml", *changes)
    assert (status, notes.count("Resuming: 3 trials"), again.startswith(output)) == (0, resumed, True)


def test_a_sweep_goes_on_without_its_journal(command):
    write_job(trials=3)
    Path("reports").touch()
    status, _, notes = command("sweep", "job.yaml", "--out", "run")
    assert (status, notes.count("cannot resume"), len(pd.read_csv("run/trials.csv"))) == (0, 1, 3)


def test_output_in_a_western_code_page_survives_a_cyrillic_name(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", redirected := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert command("new", "идея")[0] == 0
    redirected.flush()
    assert rb"\u0438\u0434\u0435\u044f.yaml" in redirected.buffer.getvalue()
