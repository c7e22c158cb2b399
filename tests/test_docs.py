import re
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from backtest.api.job import Job
from backtest.cli.main import app
from backtest.settings import parse, parse_yaml
from backtest.strategies import BUILT_IN

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "name",
    [
        "docs/strategies.md",
        "docs/prop-firms.md",
        "docs/portfolios.md",
        "docs/forecasters.md",
        "docs/models.md",
        "docs/deploy.md",
        "docs/reports.md",
        "docs/reinforcement.md",
        "docs/training.md",
        "docs/outside-models.md",
    ],
)
@pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning")  # from within torch's exporter
def test_the_python_examples_run(name, capsys):
    exec("\n".join(blocks(ROOT / name, "python")), {"__name__": "example"})
    assert capsys.readouterr().out


def test_the_readme_shows_the_shipped_example():
    assert blocks(ROOT / "README.md", "python") == [(ROOT / "strategies/cross.py").read_text()]


def test_the_manual_shows_the_shipped_agent():
    assert blocks(ROOT / "docs/reinforcement.md", "py") == [(ROOT / "strategies/ppo.py").read_text()]


def test_the_reference_run_file_is_valid_and_has_every_key():
    values = parse_yaml(blocks(ROOT / "docs/run-files.md", "yaml")[0], "run-files.md")
    assert parse(Job, values).model_fields_set == set(Job.model_fields)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page_and_extra_and_the_manual_every_command():
    readme, commands = ((ROOT / name).read_text("utf-8") for name in ("README.md", "docs/run-files.md"))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}) |" not in readme] == []
    assert [name for name in extras if f"| `{name}` |" not in readme] == []
    assert [name for name in get_command(app).commands if f"| `{name} " not in commands] == []
    assert [name for name in BUILT_IN if f"`{name}`" not in commands] == []
