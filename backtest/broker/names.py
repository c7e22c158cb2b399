"""Tags and groups are text, and records hold numbers. A name keeps its number for the life of the process."""

import threading

NAMES = [""]
_numbers, _lock = {"": 0}, threading.Lock()


def number_of(name: str) -> int:
    if name not in _numbers:
        with _lock:
            if name not in _numbers:
                NAMES.append(name)
                _numbers[name] = len(NAMES) - 1
    return _numbers[name]
