"""Tell the user's faults from ours."""

import traceback
from types import FrameType

from backtest.errors import InputError, is_users_file


def users_fault(error: Exception) -> str | None:
    """One message for a fault in the user's input or code, with their line. None if the fault is ours."""
    from backtest.folders import is_disk_fault  # its imports would slow `--help`

    what = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    what = " ".join([what, *getattr(error, "__notes__", [])])
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    frames = [pair for pair in traceback.walk_tb(error.__traceback__) if _is_users(pair[0])]
    if frames:
        frame, line = frames[-1]
        return f"{frame.f_code.co_filename}, line {line}, in {frame.f_code.co_name}: {what}"
    if isinstance(error, OSError) and is_disk_fault(error):
        return f"{error.filename or 'Cannot write'}: {error.strerror}."
    return what if isinstance(error, InputError) else None


def _is_users(frame: FrameType) -> bool:
    if frame.f_globals.get("__name__", "").partition(".")[0] == "backtest":
        return False
    bases = [f"{cls.__module__}.{cls.__name__}" for cls in type(frame.f_locals.get("self")).__mro__]
    in_strategy = "backtest.engine.strategy.Strategy" in bases  # it may be an installed package's
    return in_strategy or is_users_file(frame.f_code.co_filename)
