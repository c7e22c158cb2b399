"""Start a workspace: the four folders, with their examples."""

import re
import shutil
from keyword import iskeyword
from pathlib import Path

from backtest.errors import InputError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries its own copy. In a checkout, the repository is the workspace.
EXAMPLES = _PACKAGE / "workspace" if (_PACKAGE / "workspace").is_dir() else _PACKAGE.parent
_FOLDERS = ("strategies", "nets", "datasets", "reports")
_FILES = (
    "strategies/*.yaml",
    "strategies/*.py",
    "strategies/*.csv",
    "nets/*.py",
    "nets/presets.yaml",
    "datasets/instruments.yaml",
)
KINDS = {
    "on_bar": ("strategies/breakout.py", "strategies/breakout.yaml"),
    "signals": ("strategies/cross.py", "strategies/cross.yaml"),
    "neural": ("nets/gru.py", "strategies/gru.yaml"),
    "replay": ("strategies/orders.csv", "strategies/replay.yaml"),
}


def init_workspace(folder: Path) -> list[Path]:
    """Returns the files written. One that is already there stays as it is."""
    targets = {
        file: folder / file.relative_to(EXAMPLES)
        for pattern in _FILES
        for file in sorted(EXAMPLES.glob(pattern))
    }
    try:
        for name in _FOLDERS:
            (folder / name).mkdir(parents=True, exist_ok=True)
        return [shutil.copyfile(file, target) for file, target in targets.items() if not target.exists()]
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from None


def new_strategy(name: str, kind: str) -> list[Path]:
    """Copy the example of one kind into `strategies/` under a new name. Returns the files written."""
    words = re.findall(r"[^\W_]+", name)
    title = "".join(word[0].upper() + word[1:] for word in words)
    if not re.fullmatch(r"[\w -]+", name) or not title.isidentifier() or iskeyword(title):
        raise InputError(f"'{name}' cannot name a strategy. Start with a letter, as in my_idea.")
    if title in ("Strategy", "NeuralStrategy", "Signals"):
        raise InputError(f"'{name}' is the name of one of the framework's own classes. Choose another.")
    source, run_file = (EXAMPLES / file for file in KINDS[kind])
    stem = "_".join(words).lower()
    own, yaml = Path("strategies", stem + source.suffix), Path("strategies", f"{stem}.yaml")
    settings = re.sub(
        r"(?m)^(train|test):", r"# \1:", run_file.read_text("utf-8")
    )  # the user's bars have other dates
    texts = {
        own: source.read_text("utf-8"),
        yaml: re.sub(rf"[\w./]*{source.name}", own.name, settings),
    }
    if taken := [file for file in texts if file.exists()]:
        raise InputError(f"{taken[0]} already exists. Choose another name.")
    own.parent.mkdir(exist_ok=True)
    for file, text in texts.items():
        file.write_text(text.replace(source.stem.capitalize(), title), "utf-8")
    return list(texts)
