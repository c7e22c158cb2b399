"""Start a workspace: the four folders, with their examples."""

import shutil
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
    "datasets/instruments.yaml",
)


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
