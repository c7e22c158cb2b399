"""The settings in which the rows of a comparison differ, and the names that they give those rows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from backtest.reports.setting_text import setting_text

Settings = Mapping[str, Any]  # by dotted key
_ALWAYS_NAMED = 3
# A run lacks these for a reason that another setting gives.
_OPTIONAL = ("instruments.", "sweep.", "walk_forward.")


def dotted(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in section.items():
        if isinstance(value, list) and value and all(isinstance(one, dict) for one in value):
            value = dict(enumerate(value, 1))
        flat |= dotted(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


def differing_keys(rows: Sequence[Settings]) -> list[str]:
    """Parameters first, and those of most rows before the others. What only one strategy has is no difference."""
    counts = Counter(key for row in rows for key in row)
    keys = [key for key in counts if _differs(key, rows)]
    return sorted(keys, key=lambda key: (not key.startswith("params."), -counts[key]))


def _differs(key: str, rows: Sequence[Settings]) -> bool:
    having = [row for row in rows if key in row]
    if len({setting_text(row[key]) for row in having}) > 1:
        return True
    lacking = {row.get("strategy") for row in rows if key not in row}
    return not key.startswith(_OPTIONAL) and any(row.get("strategy") in lacking for row in having)


def headings(keys: Sequence[str], taken: Collection[str] = ()) -> dict[str, str]:
    """A parameter goes by its bare name, unless something else has that name."""
    bare = {key: key.removeprefix("params.") for key in keys}
    return {key: key if name in keys or name.lower() in taken else name for key, name in bare.items()}


def telling_names(names: Sequence[str], rows: Sequence[Settings]) -> list[str]:
    """Rows that share a name are told apart by their settings, as in `cross fast=10 slow=60`."""
    namesakes = defaultdict(list)
    for name, row in zip(names, rows, strict=True):
        namesakes[name].append(row)
    telling = {name: headings(_telling_keys(own)) for name, own in namesakes.items()}
    return [
        " ".join([name, *(f"{word}={_short(row[key])}" for key, word in telling[name].items() if key in row)])
        for name, row in zip(names, rows, strict=True)
    ]


def _telling_keys(rows: Sequence[Settings]) -> list[str]:
    """The first few parameters that differ, and whatever else it takes to tell the rows apart."""

    def kinds(keys: Sequence[str]) -> int:
        return len({tuple(setting_text(row.get(key)) for key in keys) for row in rows})

    keys: list[str] = []
    for key in sorted(differing_keys(rows), key="seed".__eq__):
        if (key.startswith("params.") and len(keys) < _ALWAYS_NAMED) or kinds([*keys, key]) > kinds(keys):
            keys.append(key)
    return keys


def _short(value: object) -> str:
    text = setting_text(value, digits=6).replace(", ", ",")
    return text if len(text) <= 32 else f"…{text[-31:]}"


def numbered(names: Sequence[str]) -> list[str]:
    """No two alike."""
    unique: dict[str, None] = {}
    for name in names:
        forms = (f"{name} ({number})" if number > 1 else name for number in range(1, len(names) + 1))
        unique[next(form for form in forms if form not in unique)] = None
    return list(unique)
