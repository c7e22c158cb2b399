import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from backtest import InputError
from backtest.folders import check_writable, draft_folder, publish, safe_name

ROOT = str(Path(__file__).parents[1])
OLD = ".draft-" + "0" * 32


def python(code, **environment):
    environment = os.environ | {"PYTHONPATH": ROOT} | environment
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def test_drafts_of_dead_processes_go_and_those_in_use_stay(workspace):
    with draft_folder(workspace) as busy:
        killed = (
            "from backtest.folders import *\nwith draft_folder(Path()) as d: (d / 'x').touch(); os._exit(9)"
        )
        assert python(killed).returncode == 9
        assert len(list(workspace.glob(".draft-*/"))) >= 2
        for name in (OLD, ".draft-of-mine"):  # an earlier release's has no lock
            Path(name).mkdir()
        for path in workspace.glob(".draft-*"):
            os.utime(path, (0, 0))
        with draft_folder(workspace):
            pass
        assert {path.stem for path in workspace.iterdir()} == {busy.name, ".draft-of-mine"}
    assert list(Path().iterdir()) == [Path(".draft-of-mine")]


@pytest.mark.parametrize("refusals", [1, 99])
def test_a_rename_that_windows_refuses_loses_nothing(workspace, monkeypatch, refusals):
    replace, left = Path.replace, list(range(refusals))

    def held(source, target):
        if left and left.pop() is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr("time.sleep", lambda _: None)
    with draft_folder(workspace) as draft:
        (draft / "run.json").write_text("{}")
        assert publish(draft, workspace / "run")
    assert (list(Path().iterdir()), Path("run/run.json").read_text()) == ([Path("run")], "{}")


def test_a_full_disk_is_named_and_leaves_nothing(workspace):
    with pytest.raises(InputError, match=r"Cannot write in .*No space left"), draft_folder(workspace):
        raise OSError(errno.ENOSPC, "as a library words it")
    check_writable(workspace / "new" / "deeper")
    assert not any(workspace.iterdir())


def test_names_of_windows_devices_are_avoided():
    names = ["CON", "prn", "CON.DE", "COM1", "nul.", "CONN", "ICON", "EUR/USD"]
    assert list(map(safe_name, names)) == [
        "-CON",
        "-prn",
        "-CON.DE",
        "-COM1",
        "-nul",
        "CONN",
        "ICON",
        "EUR_USD",
    ]


KERNEL = """
import backtest.jit as jit
def double(x): return 2 * x
double.__module__ = "backtest.version"
print(jit.kernel(double)(21))
"""


def test_kernels_run_without_a_home_to_write_in(workspace):
    Path("home").touch()  # nothing can be made inside a file, even by root
    Path("tmp").mkdir()
    Path("double.py").write_text(KERNEL)
    done = python(
        "import double", NUMBA_CACHE_DIR=str(workspace / "home/cache"), TMPDIR=str(workspace / "tmp")
    )
    assert (done.stdout, done.stderr) == ("42\n", "")
    assert [file.parts[0] for file in Path().rglob("*.nbc")] == ["tmp"]


@pytest.mark.skipif(os.name == "nt", reason="it has no limit on the size of files")
def test_kernels_run_when_their_cache_does_not_fit(workspace):
    Path("double.py").write_text(KERNEL)
    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); import double"
    done = python(limited, NUMBA_CACHE_DIR=str(workspace / "cache"))
    assert (done.stdout, done.stderr) == ("42\n", "")
