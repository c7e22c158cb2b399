import re
import shutil

import numpy as np
import pytest

from backtest import run, simulate_bars
from backtest.comparison.compare import compare
from backtest.reports import trade_chart
from tests.reports.runs import CoinFlip, as_walk_forward_of_a_model
from tests.reports.tester import report_rows, write_report
from tests.scenes import UNIT, candles, play

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
_QUIET += ["--disable-background-networking", "--disable-component-update"]
_TAG = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1>$\\x$"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=_QUIET)


@pytest.fixture
def show(browser):
    """Opens a page, and fails the test if it logs a fault or asks for anything."""
    page, faults = browser.new_page(offline=True), []
    page.on("console", lambda line: line.type in ("error", "warning") and faults.append(line.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda asked: asked.is_navigation_request() or faults.append(asked.url))

    def show(path, width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((path / "report.html" if path.is_dir() else path).resolve().as_uri())
        if path.is_dir():
            page.wait_for_selector("#view:not(:empty)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield show
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def result(fortnight):
    return run(CoinFlip(stop=80), {"EURUSD": fortnight})


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("workspace"))
        return result.save("run").resolve()


def drawn(page, name):
    return page.evaluate("name => Bokeh.documents[0].get_model_by_name(name).data", name)


def test_the_first_screen_has_the_verdict_the_figures_and_the_curve(show, folder, result):
    page = show(folder)
    assert f"{result.metrics['net_profit']:+,.2f} USD" in page.inner_text("#summary")
    assert result.luck()["verdict"]["title"] in page.inner_text(".verdict")
    curve = page.locator("#summary svg:visible").bounding_box()
    assert curve["y"] + curve["height"] < 800


def test_a_sorted_trade_leads_to_its_own_bars(show, folder, result, fortnight):
    page, worst = show(folder), result.trades.loc[result.trades["profit"].idxmin()]
    page.click("#trade-table th:has-text('Net profit')")
    profits = page.locator("#trade-table td:nth-child(5)").all_inner_texts()
    assert profits == [f"{profit:.2f}" for profit in sorted(result.trades["profit"])[:15]]
    before = page.inner_text("#view")
    page.click("#trade-table tbody tr")
    expect(page.locator("#view")).not_to_have_text(before)
    shown, marks = drawn(page, "candles"), drawn(page, "trades")
    rows = np.array(shown["x"], int)
    for name in ("open", "high", "low", "close"):
        assert shown[name] == pytest.approx(fortnight[name].iloc[rows].tolist(), abs=1e-9)
    chosen = marks["width"].index(4)
    assert fortnight.index[marks["x0"][chosen]] == worst["entry_time"]
    assert (marks["y0"][chosen], marks["y1"][chosen]) == (worst["entry_price"], worst["exit_price"])
    assert abs(drawn(page, "sl")["y0"][chosen] - worst["entry_price"]) == pytest.approx(0.0008)


def test_the_chart_zooms_by_button_and_by_wheel(show, folder, fortnight):
    page = show(folder)
    page.click("#zoom-all")
    expect(page.locator("#view")).to_contain_text("H4 candles, 2024-03-04 00:00 to 2024-03-15")
    assert max(drawn(page, "candles")["high"]) == pytest.approx(fortnight["high"].max())
    page.hover("#chart")
    page.mouse.wheel(0, -400)
    expect(page.locator("#view")).not_to_contain_text("2024-03-04 00:00")
    for _ in range(5):
        page.click("#zoom-in")
    expect(page.locator("#view")).to_contain_text("M1 candles")


def test_bars_of_an_unusual_length_are_drawn_as_they_are(show, workspace):
    page = show(play(candles(*range(100, 140), step="30min"), {}).save(workspace / "run"))
    assert page.inner_text("#view").startswith("M30 candles")
    assert drawn(page, "candles")["close"] == pytest.approx(list(range(100, 140)))


def test_merged_bars_keep_the_extremes(show, result, fortnight, workspace, monkeypatch):
    monkeypatch.setattr(trade_chart, "_MOST_BYTES", 20_000)
    page = show(result.save(workspace / "run"))
    page.click("#zoom-all")
    expect(page.locator("#view")).to_contain_text("2024-03-15")
    assert min(drawn(page, "candles")["low"]) == pytest.approx(fortnight["low"].min())
    assert "bars are merged into one" in page.inner_text("#trades")


@pytest.mark.parametrize(
    ("prices", "script", "words"),
    [
        ((100,), {}, "No trade was made"),
        ((100, 100, 101), {0: lambda ctx: ctx.buy(1)}, "too few trades (1)"),
        (range(100, 150), dict.fromkeys(range(48), lambda ctx: ctx.buy(1, max_bars=1)), "for lack of losses"),
        ((100, 100, 50, 50), {0: lambda ctx: ctx.buy(100)}, "The account lost all its money"),
    ],
    ids=["no trades", "one trade", "no losses", "blown account"],
)
def test_an_unusual_run_gives_a_sensible_page(show, workspace, prices, script, words):
    result = play(candles(*prices), script, account={"deposit": 1000})
    text = show(result.save(workspace / "run"), width=390).inner_text("main")
    assert words in text
    assert not re.search(r"\b(nan|inf|NaN|undefined|None(?![. ]))\b", text)


def test_names_stay_text(show, workspace):
    bars, symbols = candles(100, 100, 101, 102), (_TAG, "=1+1")
    terms = {"instruments": dict.fromkeys(symbols, UNIT["X"])}
    result = run(type(_TAG, (CoinFlip,), {})(every=2, lots=1), dict.fromkeys(symbols, bars), **terms)
    page = show(as_walk_forward_of_a_model(result).save(workspace / "run", ["run", _TAG]))
    assert page.inner_text("h1").startswith(f"{_TAG} on {_TAG}, =1+1")
    assert page.locator("#trade-table td:nth-child(2)").all_inner_texts() == list(symbols) * 2
    page.select_option("#symbol", "=1+1")
    assert page.evaluate("window.ran") is None
    robot = write_report(workspace / "robot.html", report_rows(expert=_TAG))
    page = show(compare(workspace / "run", robot).save(workspace / "both.html"))
    assert _TAG in page.inner_text("#league")
    assert page.evaluate("window.ran") is None


def test_a_model_and_its_folds_are_shown(show, result, workspace):
    full = as_walk_forward_of_a_model(result)
    full.description["data"]["EURUSD"]["findings"] = ["There is a hole of 3 hours."]
    page = show(full.save(workspace / "run"), width=390)
    titles = " ".join(page.locator("#model figure h3").all_inner_texts())
    for title in (
        "Learning curve: actor",
        "Calibration",
        "Accuracy by confidence",
        "Expert use",
        "mask: block 2",
    ):
        assert title in titles
    assert page.locator("#folds tbody tr").count() == 2
    assert "52.3%" in page.inner_text("#summary")
    assert "There is a hole of 3 hours." in page.inner_text("#data")


def test_the_league_table_sorts_with_the_undefined_last(show, result, fortnight, workspace):
    others = [run(CoinFlip(**params), {"EURUSD": fortnight}) for params in ({"seed": 1}, {"lots": 1000})]
    elsewhere = run(CoinFlip, {"EURUSD": simulate_bars(start="2024-05-06", end="2024-05-08")})
    page = show(compare(result, *others, elsewhere).save(workspace / "all.html"), width=390)
    for order in (1, -1):
        page.click("#league th:has-text('Profit factor')")
        *factors, last = page.locator("#league td:nth-child(6)").all_inner_texts()
        assert (factors, last) == (sorted(factors)[::order], "n/a")
    assert page.locator(".mismatch").count() == 1
    assert "params.lots" in page.inner_text("#settings")


def test_the_tear_sheet_is_offline_and_its_title_is_text(show, fortnight, workspace):
    result = run(type(_TAG, (CoinFlip,), {}), {"EURUSD": fortnight})
    page = show(result.tear_sheet(workspace / "sheet.html"))
    assert _TAG in page.inner_text("h1")
    assert re.search(rf"Sharpe\s+{result.metrics['sharpe']:.2f}".rstrip("0"), page.inner_text("body"))
    assert "favicon" not in page.content()
