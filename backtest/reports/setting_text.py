"""A setting's value as a person would write it."""

import json


def setting_text(value: object, digits: int = 12) -> str:
    if value is None or value != value:
        return "default"
    if isinstance(value, list | tuple):
        return ", ".join(setting_text(one, digits) for one in value) or "none"
    if isinstance(value, float):
        return f"{value:.{12 if value.is_integer() else digits}g}"
    if isinstance(value, str):
        return value.removesuffix("T00:00:00Z")
    return json.dumps(value, ensure_ascii=False, default=str)
