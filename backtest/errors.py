"""The one error that is the user's to mend, and whose code is theirs."""

import os
import site
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

_LIBRARIES = [
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parent),
]
_NOT_THE_USERS = tuple(os.path.realpath(folder) + os.sep for folder in _LIBRARIES)
# Another environment's packages may be on the path too, as with Nix or a cluster's modules.
_INSTALLED = [f"{os.sep}{name}{os.sep}" for name in ("site-packages", "dist-packages")]


class InputError(ValueError):
    """A fault in the user's files, settings or strategy. The command prints it and exits with status 2."""


def suggest(word: object, known: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest known one, or else all of them."""
    names = {name.lower(): name for name in known}
    if nearest := get_close_matches(str(word).lower(), names, n=1):
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Known: {', '.join(names.values()) or 'none'}."


def require_extra(extra: str, *modules: str) -> None:
    if any(find_spec(module) is None for module in modules):
        raise InputError(
            f'This needs the `{extra}` extra. In the project\'s folder: pip install ".[{extra}]"'
        )


def is_users_file(file: object) -> bool:
    """Whether Python source is neither ours nor an installed library's."""
    return isinstance(file, str) and file.endswith(".py") and _is_users_path(os.path.abspath(file))  # noqa: PTH100


@lru_cache(maxsize=4096)
def _is_users_path(file: str) -> bool:
    path = os.path.realpath(file)
    return not (path.startswith(_NOT_THE_USERS) or any(part in path for part in _INSTALLED))


@contextmanager
def blamed_on(what: str) -> Iterator[None]:
    """For a library's objects that the user put together, whose faults arise in no line of the user's own."""
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{what}: {type(error).__name__}: {error}").with_traceback(
            error.__traceback__
        ) from error
