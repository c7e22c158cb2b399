"""What import-linter cannot see."""

import ast
import pkgutil
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import backtest

SOURCE = Path(backtest.__file__).parent


def is_private(name):
    return name.startswith("_") and not name.startswith("__") and name != "_"


def private_names(text):
    """Those that it defines, and those that it reads from an object or imports."""
    defined, used = set(), set()
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                defined.add(name)
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                defined.add(name)
            case ast.Attribute(attr=name) | ast.alias(name=name):
                used.add(name)
            case ast.Subscript(value=ast.Call(func=ast.Name(id="vars")), slice=ast.Constant(str(name))):
                (defined if isinstance(node.ctx, ast.Store) else used).add(name)
    return set(filter(is_private, defined)), set(filter(is_private, used))


def trespasses(sources):
    defined, used = defaultdict(set), defaultdict(set)
    for package, text in sources:
        own, read = private_names(text)
        defined[package] |= own
        used[package] |= read
    ours = set().union(*defined.values())
    return {(package, name) for package in used for name in used[package] & ours - defined[package]}


def test_no_package_reads_the_private_names_of_another():
    assert trespasses([("a", "def _hidden(): ..."), ("b", "thing._hidden()")]) == {("b", "_hidden")}
    files = SOURCE.rglob("*.py")
    assert trespasses((file.relative_to(SOURCE).parts[0], file.read_text("utf-8")) for file in files) == set()


def test_no_class_overrides_a_private_name_of_another_package():
    names = [
        one.name for one in pkgutil.walk_packages([str(SOURCE)], "backtest.") if "__main__" not in one.name
    ]
    classes = {one for name in names for one in vars(import_module(name)).values() if isinstance(one, type)}
    overridden = {
        (cls.__name__, name)
        for cls in classes
        for base in cls.__mro__[1:]
        if base.__module__.startswith("backtest.")
        and base.__module__.split(".")[:2] != cls.__module__.split(".")[:2]
        for name in vars(cls).keys() & vars(base).keys()
        if is_private(name) and name != "_abc_impl"
    }
    assert overridden == set()


def test_dir_lists_every_public_name_and_each_loads():
    assert {"run", "Strategy", "load_run", "Context"} <= set(dir(backtest))
    assert all(getattr(backtest, name).__name__ == name for name in backtest.__all__)
