"""A run folder, run again, gives the run as it was or a refusal."""

from pathlib import Path

from backtest.api.progress import ShownProgress
from backtest.api.result import Result
from backtest.api.run_folder import read_run_folder
from backtest.errors import InputError
from backtest.version import __version__

_OF_THE_BARS = ("data", "train", "test", "instruments", "strategies")


def confirm_rerun(source: object, result: Result, changed: set[str]) -> Result:
    """`source` is what was run. With any section `changed` on purpose, only its bars are compared."""
    if not (
        isinstance(source, str | Path) and ((folder := Path(source).expanduser()) / "run.json").is_file()
    ):
        return result
    earlier, now = read_run_folder(folder), result.description
    then = earlier.description
    if "live" in then or changed.intersection(_OF_THE_BARS):
        return result
    figures = [
        f"{one['net_profit']:,.2f} from {one['trades']:,} trades" for one in (earlier.metrics, result.metrics)
    ]
    if then["test_sha256"] != now["test_sha256"] and not _have_the_same_files(then["data"], now["data"]):
        was, is_now = (f"{one['test']['bars']:,} up to {one['test']['last_bar']}" for one in (then, now))
        raise InputError(
            f"The bars have changed since the run in {folder}: it was tested on {was}, and there are now {is_now} "
            "with other prices or times. Name the bars to use with --data, or run its run file."
        )
    if changed or figures[0] == figures[1]:
        return result
    differs = f"The run in {folder} made {figures[0]}, and now makes {figures[1]}."
    if "sources" in then and then["versions"]["backtest"] == __version__:
        raise InputError(
            f"{differs} Something that it reads has changed, such as earlier bars, a file or `instruments.yaml`, "
            "or it draws random numbers without a seed. Run its run file to make a new run."
        )
    ShownProgress().note(
        f"{differs} It was made by release {then['versions']['backtest']}. The changelog lists the results that have "
        "changed since; otherwise your code or your files have."
    )
    return result


def _have_the_same_files(then: dict[str, dict[str, str]], now: dict[str, dict[str, str]]) -> bool:
    return all(then[symbol]["sha256"] == now[symbol]["sha256"] for symbol in then.keys() & now.keys())
