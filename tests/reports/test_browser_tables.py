"""Comparisons, sweeps and walk-forwards, in a browser."""

import csv
import shutil
from itertools import product

import pytest

from backtest import optimise, run, simulate_bars, walk_forward
from backtest.comparison.compare import compare
from tests.reports.runs import CoinFlip
from tests.reports.test_browser import browser, expect, show  # noqa: F401
from tests.reports.tester import report_rows, with_results, write_report

# ruff: noqa: F811, since the fixtures are imported
_TAG = '=1+1,"</script><img src=x onerror=window.ran=1>'


class Tagged(CoinFlip):
    tag: str = ""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("workspace")


@pytest.fixture(scope="module")
def results(fortnight, home):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        grid = product((30, 45, 60, 90), (0, 50, 100), (0.1, 0.2))
        results = [run(CoinFlip(every=e, stop=s, lots=lots), {"EURUSD": fortnight}) for e, s, lots in grid]
        comparison = compare(*results)
        comparison.save("all.html")
        return comparison.table


def column(page, key):
    at = page.locator(f"#league th[data-key='{key}']").evaluate("heading => heading.cellIndex")
    return page.locator(f"#league tbody tr:visible td:nth-child({at + 1})").all_inner_texts()


def colours(page):
    return page.locator("#curves g path:first-child").evaluate_all(
        "all => all.map(one => getComputedStyle(one).stroke)"
    )


def exported(page):
    with page.expect_download() as download:
        page.click("#export")
    return list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))


def is_pinned(page, table):
    """Scrolled to its far corner, it still shows its headings and names, and the names leave room for numbers."""
    return page.locator(table).evaluate(
        """table => {
        const box = table.parentElement, frame = box.getBoundingClientRect();
        box.scrollTo(1e5, 1e5);
        const name = table.tBodies[0].lastElementChild.cells[0].getBoundingClientRect();
        const heading = table.rows[0].lastElementChild.getBoundingClientRect();
        const stayed = Math.abs(name.left - frame.left) < 2 && Math.abs(heading.top - frame.top) < 2;
        return box.scrollLeft > 0 && stayed && name.width < frame.width / 2;
        }"""
    )


def test_24_runs_fit_and_each_curve_has_its_own_colour(show, results, home):
    page = show(home / "all.html")
    assert column(page, "run")[0] == results.index[0]
    assert column(page, "every") == list(map(str, results["every"]))
    assert page.locator("#league").evaluate("table => table.offsetWidth <= table.parentElement.clientWidth")
    assert len(set(colours(page))) == 10
    page.click("#show-all")
    assert len(set(colours(page))) == 24
    page.locator("#league input").first.uncheck()
    assert len(colours(page)) == page.locator("#correlation tbody tr").count() == 23
    page.click("#choose-columns")
    page.uncheck("#columns label:has-text('every') input")
    expect(page.locator("#league th[data-key=every]")).to_be_hidden()


def test_the_filter_narrows_the_table_the_chart_and_the_export(show, results, home):
    page = show(home / "all.html")
    for text, wanted in {
        "every=30 stop >= 50": "every == 30 and stop >= 50",
        "lots!=0.1 drawdown<8%": "lots != 0.1 and max_drawdown < 0.08",
        "coinflip every<60 sharpe>-99": "every < 60 and sharpe > -99",
    }.items():
        page.fill("#filter", text)
        assert column(page, "run") == results.query(wanted).index.tolist() != []
    assert len(colours(page)) == min(len(results.query(wanted)), 10)
    rows = exported(page)
    assert [float(row["net_profit"]) for row in rows] == pytest.approx(
        results.query(wanted)["net_profit"].tolist()
    )
    page.fill("#filter", "sharp>1")
    expect(page.locator("#listed")).to_contain_text("There is no column sharp")


def test_values_show_under_the_pointer_and_by_keyboard(show, results, home):
    page = show(home / "all.html")
    page.hover(".canvas")
    expect(page.locator(".values tr")).to_have_count(11)
    page.mouse.move(0, 0)
    page.locator("#league input").last.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("End")
    expect(page.locator(".values")).to_contain_text("2024-03-15")
    expect(page.locator(".values")).to_contain_text(
        f"{results.index[0]}{results['total_return'].iloc[0]:.2%}"
    )


def test_the_table_is_pinned_on_a_phone_dark_at_night_and_whole_in_print(show, results, home):
    page = show(home / "all.html", width=390)
    assert is_pinned(page, "#league")
    page.emulate_media(color_scheme="dark")
    for part in ("p.verdict", "#league th >> nth=0", "#league td >> nth=0"):
        red = page.locator(part).evaluate("one => getComputedStyle(one).backgroundColor.match(/\\d+/)[0]")
        assert int(red) < 60
    page.set_viewport_size({"width": 980, "height": 700})
    page.emulate_media(media="print")
    assert page.locator("#league").evaluate("table => table.offsetHeight <= table.parentElement.clientHeight")
    assert page.evaluate("document.documentElement.scrollWidth") <= 980


def test_sorting_puts_the_undefined_last(show, fortnight, workspace):
    results = [run(CoinFlip(**own), {"EURUSD": fortnight}) for own in ({}, {"seed": 1}, {"lots": 1000})]
    elsewhere = run(CoinFlip, {"EURUSD": simulate_bars(start="2024-05-06", end="2024-05-08")})
    page = show(compare(*results, elsewhere).save(workspace / "all.html"), width=390)
    for order in (1, -1):
        page.locator("#league th[data-key=profit_factor] button").press("Enter")
        *factors, last = column(page, "profit_factor")
        assert (factors, last) == (sorted(factors)[::order], "n/a")
    assert (page.locator(".unlike").count(), page.locator("#curves figure").count()) == (1, 2)


def test_each_seeds_link_works_after_a_move(show, fortnight, workspace):
    folders = [
        run(CoinFlip, {"EURUSD": fortnight}, seed=seed).save(f"old/runs/#{seed} é%") for seed in (0, 1)
    ]
    compare(*folders).save("old/pages/both.html")
    shutil.move("old", "new")
    page = show(workspace / "new/pages/both.html")
    page.click("#league a:text-is('1')")
    assert page.url == (workspace / "new/runs/#1 é%/report.html").as_uri()
    expect(page.locator("h1")).to_contain_text("CoinFlip on EURUSD")


def test_a_robots_printed_values_are_labelled_and_text_stays_text(show, fortnight, workspace):
    robot = write_report(workspace / "robot.html", with_results(report_rows(expert=_TAG)))
    results = [run(Tagged(tag=tag, seed=len(tag)), {"EURUSD": fortnight}) for tag in (_TAG, "-x")]
    page = show(compare(*results, robot).save(workspace / "all.html"))
    assert (column(page, "sharpe")[2], column(page, "max_drawdown")[2]) == ("1.13*", "64.79%*")
    expect(page.locator("#curves")).to_contain_text("MetaTrader's printed maximum: 64.79%")
    page.hover(".canvas")
    expect(page.locator(".values")).to_contain_text(_TAG)
    rows = exported(page)
    assert sorted(row["tag"] for row in rows) == ["", "'-x", f"'{_TAG}"]
    assert (rows[2]["run"], rows[2]["as_printed"]) == (f"'{_TAG} (MetaTrader)", "sharpe, max_drawdown")
    assert page.evaluate("window.ran") is None


def test_a_sweep_shows_training_beside_the_test_and_hatches_what_could_not_win(show, fortnight, workspace):
    sweep = {"grid": {"every": [30, 60, 2000], "tag": [_TAG, "b"]}}
    result = optimise(Tagged, {"EURUSD": fortnight}, sweep=sweep, workers=1)
    page = show(result.save(workspace / "run"), width=390)
    sharpes = [f"{own['sharpe']:.2f}" for own in (result.description["sweep"]["metrics"], result.metrics)]
    assert page.locator("#side-by-side tr:has-text('Sharpe') td").all_inner_texts()[1:] == sharpes
    fills = page.locator("#maps .cell").evaluate_all("all => all.map(one => getComputedStyle(one).fill)")
    assert ["hatch" in fill for fill in fills] == [False] * 4 + [True] * 2
    assert _TAG in page.inner_text("#trials tr.chosen")
    assert "Chosen from 6 trials on 2024-03-04 to " in page.inner_text("#summary")
    assert is_pinned(page, "#trials")
    assert page.evaluate("window.ran") is None


@pytest.mark.parametrize(("axes", "maps", "width"), [(1, 0, 390), (5, 10, 1280)])
def test_a_sweep_draws_every_setting_and_every_pair(show, fortnight, workspace, axes, maps, width):
    grid = {"every": [30, 60], "stop": [0, 50], "lots": [0.1, 0.2], "seed": [0, 1], "tag": ["a", "b"]}
    sweep = {"grid": dict(list(grid.items())[:axes]), "min_trades": 5}
    result = optimise(Tagged, {"EURUSD": fortnight[:3000]}, sweep=sweep, workers=1)
    page = show(result.save(workspace / "run"), width)
    assert (page.locator("#profiles figure").count(), page.locator("#maps figure").count()) == (axes, maps)
    assert page.locator("#trials tbody tr").first.get_attribute("class") == "chosen"


def test_a_walk_forward_has_a_timeline_its_trials_and_a_total(show, fortnight, workspace):
    bars, sweep = {"EURUSD": fortnight}, {"grid": {"every": [30, 45, 60]}}
    result = walk_forward(CoinFlip, bars, sweep=sweep, walk_forward={"folds": 3}, workers=1)
    page = show(result.save(workspace / "run"), width=390)
    training, *_, before, _, last = (bar.bounding_box() for bar in page.locator(".timeline i").all())
    assert training["x"] < before["x"] < last["x"] == pytest.approx(before["x"] + before["width"], abs=2)
    assert f"{result.metrics['net_profit']:+,.2f}" in page.inner_text("#fold-table tfoot")
    assert "starts flat" in page.inner_text("#folds")
    assert is_pinned(page, "#fold-table")
    page.locator("#fold-trials summary").press("Enter")
    assert page.locator("#fold-trials tbody td:nth-child(2)").all_inner_texts() == ["3"] * 3
