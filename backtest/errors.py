"""The one error that is the user's to mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A fault in the user's files, settings or strategy. The command prints it and exits with status 2."""


def suggest(word: object, known: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest known one, or else all of them."""
    names = {name.lower(): name for name in known}
    if nearest := get_close_matches(str(word).lower(), names, n=1):
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Known: {', '.join(names.values()) or 'none'}."
