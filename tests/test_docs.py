import re
from pathlib import Path

import pytest

from backtest.api.job import Job
from backtest.settings import parse, parse_yaml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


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
    assert parse(Job, values).model_fields_set == set(Job.model_fields) - {"strategies"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
