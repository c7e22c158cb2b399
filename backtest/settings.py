"""What every settings section shares: YAML reading, and errors that name the key."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from backtest.errors import InputError, suggest

S = TypeVar("S", bound="Section")


class UnknownKey(InputError):
    """No value would do for it."""


class Section(BaseModel):
    """A group of settings that refuses keys it does not know, and takes its fixed words in any case."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys_and_words(cls, values: Any) -> Any:
        if values is None:  # a heading with nothing under it
            return {}
        if not isinstance(values, dict):
            return values
        words = _words_by_key(cls)
        for key in values:
            if key not in words:
                raise UnknownKey(f"unknown key '{key}'. {suggest(key, words)}")
        return {key: _as_listed(value, words[key]) if words[key] else value for key, value in values.items()}


@cache
def _words_by_key(section: type[Section]) -> dict[str, list[str]]:
    """The words that each key may have. One that also takes free text has none."""
    leaves = {key: _leaves(field.annotation) for key, field in section.model_fields.items()}
    return {
        key: [] if str in own else [one for one in own if isinstance(one, str)] for key, own in leaves.items()
    }


def _leaves(hint: Any) -> list[Any]:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Literal:
        return list(parts)
    parts = parts[1:] if origin is dict else parts[:1] if origin is Annotated else parts
    return [leaf for part in parts for leaf in _leaves(part)] if parts else [hint]


def _as_listed(value: Any, words: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: _as_listed(one, words) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [_as_listed(one, words) for one in value]
    same = {word for word in words if isinstance(value, str) and word.lower() == value.lower()}
    return same.pop() if len(same) == 1 else value


def parse(section: type[S], values: Any, where: str = "") -> S:
    """Validate `values`, turning the first fault into one sentence that starts with its dotted key."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        # A union adds the name of the member that it tried, such as `dict[str,int]`, to the location.
        keys = [key for key in fault["loc"] if str(key).isidentifier() and key not in ("int", "float", "str")]
        path = ".".join(map(str, filter(None, [where, *keys])))
        if fault["type"] == "value_error":
            reason = str(fault["ctx"]["error"])
        elif fault["type"] == "missing":
            reason = "this key is required."
        elif fault["type"] == "model_type":
            reason = f"expected `key: value` pairs, not {fault['input']!r}."
        else:
            reason = f"{fault['msg'].replace('Input should', 'should')}, not {fault['input']!r}."
        kind = UnknownKey if isinstance(fault.get("ctx", {}).get("error"), UnknownKey) else InputError
        raise kind(f"{path}: {reason}" if path else reason) from None


def for_symbol(setting: Any, symbol: str) -> Any:
    """A setting that may be given once, or per symbol."""
    return setting.get(symbol) if isinstance(setting, dict) else setting


class _Loader(yaml.SafeLoader):
    """PyYAML lets a repeated key silently replace the first, which would drop a whole section."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _decimal(kind: type) -> Callable[[yaml.SafeLoader, yaml.ScalarNode], Any]:
    """YAML 1.1 would read 1:30 as ninety, in base 60, and 0100 as sixty-four."""

    def construct(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> Any:
        try:
            return kind(node.value)
        except ValueError:
            return node.value

    return construct


_Loader.add_constructor("tag:yaml.org,2002:int", _decimal(int))
_Loader.add_constructor("tag:yaml.org,2002:float", _decimal(float))


def parse_yaml(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "indent with spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
        raise InputError(f"{source}{line}: {problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:  # a date such as 2025-02-30
        raise InputError(f"{source}: {error}.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix == ".py":
        raise InputError(f"{path} is Python. Name the .yaml run file whose `strategy` points to it.")
    values = parse_yaml(
        path.read_bytes().replace("\N{NO-BREAK SPACE}".encode(), b" "), path
    )  # pasted from a page
    if not isinstance(values, dict | None):
        raise InputError(f"{path} should hold `key: value` lines.")
    return values or {}


def assign(values: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key, making any sections that it needs."""
    section, _, rest = key.partition(".")
    if not rest:
        values[section] = value
        return
    if not isinstance(values.get(section), dict):
        values[section] = {}
    if section in ("grid", "search"):  # their own keys are dotted
        values[section][rest] = value
    else:
        assign(values[section], rest, value)
