import re
import shutil
import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from backtest import EstimatorStrategy, Signals, Strategy, challenge, load_run, run
from backtest.comparison.compare import compare
from backtest.reports import chart_data, indicators
from backtest.reports.challenge import render_challenge
from tests.live.fake_terminal import FakeTerminal
from tests.reports.runs import CoinFlip, as_walk_forward_of_a_model
from tests.reports.tester import report_rows, write_report
from tests.scenes import FREE, UNIT, candles, play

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


def view(page):
    """What the candle chart shows, once it has drawn what was asked of it."""
    return page.evaluate("new Promise(done => requestAnimationFrame(() => done(chart.view)))")


def drawn(page, name):
    return [candle[name] for candle in view(page)["candles"]]


def column(page, name):
    return page.locator(f"#trade-table td.{name}").all_inner_texts()


def choose(page, place=1):
    page.click(f"#trade-table tbody tr:nth-child({place})")
    page.wait_for_selector(f"#why h3:has-text('#{column(page, 'row')[place - 1]} ')")
    return page.inner_text("#why")


def point_at(page, row):
    """Puts the mouse on a bar, and returns the legends."""
    page.locator(".price .picture").scroll_into_view_if_needed()
    shown, box = view(page), page.locator(".price .picture").bounding_box()
    page.mouse.move(box["x"] + (row - shown["start"]) / shown["span"] * shown["width"], box["y"] + 100)
    return " ".join(" ".join(page.locator("#chart .keys").all_inner_texts()).split())


@pytest.mark.parametrize("width", [1280, 390])
def test_the_first_screen_says_what_ran_at_what_cost_and_what_it_earned(show, folder, result, width):
    page = show(folder, width)
    text = page.inner_text("#summary")
    assert f"{result.metrics['net_profit']:+,.2f} USD" in text
    assert result.luck()["verdict"]["title"] in page.inner_text(".verdict")
    for words in (
        "every 60, stop 80",
        "0.1 lots a position",
        f"spread {result.luck()['costs']['spread']:,.2f}",
    ):
        assert words in text
    assert "Built-in terms for EURUSD" in text
    assert "Daily drawdown" not in text
    assert page.inner_text("#months tbody").split()[:2] == [
        "2024",
        f"{result.metrics['net_profit'] / 1e4:+.2%}",
    ]
    overflowing = "all => all.filter(one => one.scrollWidth > one.clientWidth).length"
    assert page.eval_on_selector_all("#breakdown .scroll", overflowing) == 0
    seen = page.locator("#overview" if width > 1000 else "aside .facts").bounding_box()
    assert seen["y"] + seen["height"] < 800
    assert not re.search(r"\b(sl|tp|null)\b|\{\}|\de-\d", page.inner_text("main"))


def test_the_equity_chart_has_values_and_leads_to_the_candles(show, folder, result):
    page = show(folder)
    page.hover("#overview .equity .picture")
    time = page.text_content("#overview > .picture .cross text")
    assert f"{result.equity['equity'][time]:,.2f}" in page.inner_text("#overview .equity .keys")
    page.click("#overview .equity .picture")
    assert view(page)["from"] < pd.Timestamp(time).value // 1000 < view(page)["until"]


def test_a_sorted_trade_leads_to_its_own_bars(show, folder, result, fortnight):
    page, worst = show(folder), result.trades.loc[result.trades["profit"].idxmin()]
    page.click("#trade-table th:has-text('Net profit')")
    assert column(page, "profit") == [f"{profit:.2f}" for profit in sorted(result.trades["profit"])[:15]]
    assert {len(price) for price in column(page, "entry_price")} == {7}
    stop = worst["entry_price"] + (0.0008 if worst["side"] == "short" else -0.0008)
    assert f"Stop-loss\n{stop:.5f}" in choose(page)
    for name in ("open", "high", "low", "close"):
        assert drawn(page, name) == pytest.approx(
            fortnight[name].iloc[drawn(page, "start")].tolist(), abs=1e-9
        )
    (chosen,) = [trade for trade in view(page)["trades"] if trade["row"] == worst.name]
    assert fortnight.index[chosen["x0"]] == worst["entry_time"]
    bar, equity = fortnight.iloc[chosen["x1"]], result.equity.iloc[chosen["x1"]]
    legends = point_at(page, chosen["x1"])
    assert f"H {bar['high']:.5f} L {bar['low']:.5f}" in legends
    assert f"Balance {equity['balance']:,.2f} Equity, USD {equity['equity']:,.2f}" in legends
    assert page.text_content("#chart > .picture .cross text") == f"{bar.name:%Y-%m-%d %H:%M}"


def test_zooming_out_and_in_returns_to_the_trade_and_the_wheel_scrolls_the_page(show, folder, fortnight):
    page = show(folder)
    choose(page, 3)
    for button in ["out"] * 6 + ["in"] * 5:
        page.evaluate(f"document.getElementById('zoom-{button}').click()")
    assert view(page)["frame"] == "M1"
    assert 2 in [trade["row"] for trade in view(page)["trades"]]
    page.click("#zoom-all")
    expect(page.locator("#view")).to_contain_text("H1 candles, 2024-03-04 00:00 to 2024-03-15")
    assert max(drawn(page, "high")) == pytest.approx(fortnight["high"].max())
    page.hover(".price .picture")
    whole, scrolled = view(page)["span"], page.evaluate("scrollY")
    page.mouse.wheel(0, 40)
    page.wait_for_function(f"() => scrollY > {scrolled}")
    assert view(page)["span"] == whole
    assert page.evaluate("getComputedStyle(document.querySelector('.picture')).touchAction") == "pan-y"
    page.keyboard.down("Control")
    page.mouse.wheel(0, -400)
    page.wait_for_function(f"() => chart.view.span < {whole}")


def test_a_finger_pans_the_chart_and_two_zoom_it(show, folder):
    page = show(folder, 390)
    choose(page, 9)
    before, top = view(page), page.locator(".price .picture").bounding_box()["y"] + 100
    screen = page.context.new_cdp_session(page)

    def touch(*places):
        for kind, xs in zip(("touchStart", "touchMove", "touchMove", "touchEnd"), (*places, ()), strict=True):
            fingers = [{"x": x, "y": top, "id": number} for number, x in enumerate(xs)]
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        return view(page)

    panned = touch([200], [150], [100])
    assert panned["start"] - before["start"] == pytest.approx(100 / before["width"] * before["span"])
    assert touch([140, 180], [100, 220], [60, 260])["span"] < before["span"] / 2


@pytest.mark.parametrize("width", [1280, 390])
def test_the_page_works_by_keyboard(show, folder, width):
    page = show(folder, width)
    page.focus("#trade-table tbody tr")
    for key in ["ArrowDown"] * 16 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#why h3")).to_contain_text("#17 ")
    find = "new KeyboardEvent('keydown', {key: 'f', ctrlKey: true, cancelable: true})"
    assert page.evaluate(f"document.activeElement.dispatchEvent({find})")
    page.keyboard.press("Tab")
    expect(page.locator("#previous")).to_be_focused()
    page.focus("#chart")
    span = view(page)["span"]
    for key in ("+", "Home", "ArrowRight"):
        page.keyboard.press(key)
        view(page)
    assert view(page)["span"] == span / 2
    assert page.text_content("#chart > .picture .cross text") == "2024-03-04 00:01"


def test_the_theme_follows_the_system_until_it_is_switched(show, folder):
    page, paper = show(folder), "getComputedStyle(document.body).backgroundColor"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) == "rgb(19, 23, 31)"
    page.click("#theme")
    assert page.evaluate(paper) == "rgb(255, 255, 255)"


def test_a_print_is_legible_and_has_every_trade(show, folder, result):
    page = show(folder, 718)
    page.emulate_media(media="print", color_scheme="dark")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(column(page, "profit")) == result.metrics["trades"] > 100
    assert page.evaluate("document.documentElement.scrollWidth") <= 718
    scale = "Math.hypot(one.getScreenCTM?.().a ?? 1, one.getScreenCTM?.().b ?? 0)"
    pixels = f"all => all.map(one => parseFloat(getComputedStyle(one).fontSize) * {scale})"
    assert min(page.eval_on_selector_all("td, dd, p, svg text", pixels)) > 10.5
    assert page.eval_on_selector(".bar span", "bar => getComputedStyle(bar).printColorAdjust") == "exact"
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


class Explained(Strategy):
    def prepare(self, bars):
        return {"average": bars.close.rolling(2).mean(), "strength": 1000 * bars.close.diff()}

    def on_bar(self, ctx):
        ctx.log(mood="calm" if ctx.index < 3 else _TAG)
        if ctx.index == 1:
            ctx.buy(1, stop=103, sl=90, tp=120, tag=_TAG)
        elif ctx.index in (4, 6):
            ctx.positions[0].modify(sl=90 + ctx.index)


@pytest.mark.parametrize("width", [1280, 390])
def test_the_chart_says_why_it_traded(show, workspace, width):
    bars = candles(100, 101, 102, (102, 104, 102, 104), 105, 106, 107, 108, (108, 108, 95, 95), 95)
    result = run(Explained, {"X": bars}, instruments=UNIT, costs=FREE | {"spread": 2})
    page = show(result.save(workspace / "run"), width)
    why = choose(page)
    assert "by a buy stop order at 103.00 from 2024-03-04 12:02" in why
    assert "average 100.50 · mood calm · strength 1,000" in why
    assert "90.00 → 94.00 (12:05) → 96.00 (12:07)" in why
    assert "Buy stop 103.00" in point_at(page, 2)
    legends = point_at(page, 5)
    for words in (
        "Ask 106.02 (spread 2)",
        "average 105.50",
        f"mood {_TAG}",
        "Stop-loss 94.00",
        "Take-profit 120.00",
    ):
        assert words in legends
    steps = re.findall(r"[ML]([\d.]+) [\d.]+H([\d.]+)", page.get_attribute("path.sl", "d"))
    assert [start for start, _ in steps[1:]] == [end for _, end in steps[:2]]
    assert "strength" in page.inner_text(".indicator .keys")
    page.click(".indicator .keys button")
    expect(page.locator(".indicator .picture")).to_be_hidden()
    assert column(page, "tag") == [_TAG]
    assert page.evaluate("window.ran") is None


def test_a_forecast_keeps_its_value_at_each_order_when_the_rest_are_thinned(
    show, fortnight, workspace, monkeypatch
):
    monkeypatch.setattr(indicators, "_MOST_VALUES", 500)
    result = run(CoinFlip(every=7), {"EURUSD": fortnight[:3000]}, data={"timeframe": "M2"})
    moves = np.arange(1500) / 100
    table = pd.DataFrame({"time": fortnight.index[:3000:2], "symbol": "EURUSD", "score": -moves})
    told = replace(result.run, predictions=table.assign(conviction=moves, threshold=1.5))
    page = show(replace(result, run=told).save(workspace / "run"))
    assert "Forecast / cost -0.07 · Threshold 1.5" in choose(page, 2)
    assert view(page)["frame"] == "M2"
    assert "±1.5" in page.inner_text(".indicator .keys")


class Linear(EstimatorStrategy):
    def estimator(self):
        return Ridge()


def test_a_models_forecast_is_beyond_its_threshold_at_each_entry(show, fortnight, workspace):
    result = run(Linear(threshold=0.05), {"EURUSD": fortnight}, data={"timeframe": "M5"})
    page = show(result.save(workspace / "run"))
    for place, side in enumerate(result.trades["side"][:3], 1):
        forecast = re.search(r"entry\sForecast / cost (\S+) · Threshold 0.05", choose(page, place))[1]
        assert float(forecast) * (1 if side == "long" else -1) >= 0.05


def test_a_model_without_trades_says_what_stopped_it(show, fortnight, workspace):
    result = run(Linear(threshold=1000), {"EURUSD": fortnight}, data={"timeframe": "M5"})
    text = show(result.save(workspace / "run"), 390).inner_text("main")
    assert re.search(r"Of (\d+) bars, 0 wanted a trade and \1 fell short of the threshold", text)
    assert "Baseline accuracy" in text
    assert text.count("No trade was made") == 1


@pytest.mark.parametrize("width", [1280, 390])
def test_a_portfolios_trade_shows_its_own_strategys_values_and_names_stay_text(show, workspace, width):
    class Logs(Strategy):
        at: int = 0

        def on_bar(self, ctx):
            ctx.log(own=self.at)
            if ctx.index == self.at:
                ctx.buy(1, max_bars=1, tag="@tag")

    names = [f"={_TAG}", "Size"]
    members = [{"name": name, "strategy": Logs(at=at)} for at, name in enumerate(names, 1)]
    result = run(members, {"X": candles(*range(100, 108))}, instruments=UNIT, costs=FREE)
    page = show(result.save(workspace / "run"), width)
    assert "entry\nSize: own 2\n" in choose(page, 2)
    assert sorted(page.locator("#portfolio .sortable td:first-child").all_inner_texts()) == names
    assert all(words in page.inner_text("aside") for words in ("at 1", "at 2", "1 share a position"))
    page.select_option("#strategy", names[0])
    assert column(page, "strategy") == names[:1]
    assert page.evaluate("window.ran") is None
    saved = pd.read_csv(workspace / "run/trades.csv")
    assert (saved["strategy"].tolist(), set(saved["tag"])) == ([f"'{names[0]}", "Size"], {"'@tag"})
    assert load_run(workspace / "run").trades["strategy"].tolist() == names


def test_filters_apply_to_the_table_and_the_chart(show, fortnight, workspace):
    class Tagged(Strategy):
        def on_bar(self, ctx):
            if ctx.index % 20 == 0:
                order = ctx.buy if ctx.index % 40 else ctx.sell
                order(0.1, sl_points=30, max_bars=15, tag="third" if ctx.index % 60 == 0 else "other")

    result = run(Tagged, {"EURUSD": fortnight[:2000], "GBPUSD": fortnight[:2000]})
    page, trades = show(result.save(workspace / "run"), 390), result.trades
    for name, value in {"symbol": "GBPUSD", "side": "long", "tag": "other", "exit_reason": "sl"}.items():
        page.select_option(f"#{name}", value)
        trades = trades[trades[name] == value]
        assert f"of {len(trades)} trades, net profit {trades['profit'].sum():+.2f}" in page.inner_text(
            "#page"
        )
    expect(page.locator(".price .keys")).to_contain_text("GBPUSD")
    page.click("#zoom-all")
    assert [trade["row"] for trade in view(page)["trades"]] == trades.index.tolist()


def test_marks_are_on_their_own_ticks(show, workspace):
    times, bids = (
        pd.date_range("2024-03-04 12:00", periods=2000, freq="250ms", tz="UTC"),
        np.arange(2000) / 100 + 100,
    )
    ticks = pd.DataFrame({"bid": bids, "ask": bids + 0.02}, times)
    result = play(ticks, lambda ctx: ctx.buy(1, tp=103.03), costs={"spread": None})
    page = show(result.save(workspace / "run"))
    assert column(page, "exit_time") == ["2024-03-04 12:01:15.750"]
    assert [(trade["x0"], trade["x1"]) for trade in view(page)["trades"]] == [(240, 303)]


def test_the_last_of_many_trades_are_charted_and_sorted(show, workspace):
    class Busy(Strategy):
        def signals(self, bars):
            return Signals(entries=np.ones(len(bars)), lots=1, max_bars=1)

    result = run(Busy, {"X": candles(*[100] * 52_000, 90, 90)}, instruments=UNIT, costs=FREE)
    page = show(result.save(workspace / "run"))
    page.click("#trade-table th:has-text('Net profit')")
    assert (column(page, "profit")[0], column(page, "row")[0]) == ("-10.00", "51999")
    choose(page)
    assert len(view(page)["trades"]) > 25


def test_daily_stocks_have_shares_and_dates_and_no_hours(show, workspace):
    bars = candles(*range(100, 130), times=[f"{day:%F}" for day in pd.bdate_range("2024-01-02", periods=30)])
    result = run(CoinFlip(every=3, lots=10), {"ABC": bars}, instruments={"ABC": {"like": "stock"}})
    text = show(result.save(workspace / "run")).inner_text("main")
    assert "10 shares a position" in text
    assert not re.search(r"Lots|By hour| 00:00\b", text)


def test_bars_of_an_unusual_length_are_drawn_as_they_are(show, workspace):
    page = show(play(candles(*range(100, 140), step="30min"), {}).save(workspace / "run"))
    assert page.inner_text("#view").startswith("M30 candles")
    assert drawn(page, "close") == pytest.approx(list(range(100, 140)))
    assert page.inner_text("main").count("No trade was made") == 1


def test_merged_bars_keep_the_extremes(show, result, fortnight, workspace, monkeypatch):
    monkeypatch.setattr(chart_data, "_MOST_BYTES", 20_000)
    page = show(result.save(workspace / "run"))
    page.click("#zoom-all")
    assert min(drawn(page, "low")) == pytest.approx(fortnight["low"].min())
    assert "bars are merged into one" in page.inner_text("#trades")


def test_a_notebook_shows_the_same_chart(show, result, workspace):
    (workspace / "cell.html").write_text(result.plot()._repr_html_(), "utf-8")
    frame = show(workspace / "cell.html").frame_locator("iframe")
    expect(frame.locator("#page")).to_contain_text(f"of {result.metrics['trades']} trades")
    expect(frame.locator("#view")).to_contain_text("candles")


def test_a_challenge_has_a_page_of_its_own(show, fortnight, workspace):
    rules = {"profit_target": "2%", "total_loss": "2%"}
    found = challenge(type(_TAG, (CoinFlip,), {})(lots=1), {"EURUSD": fortnight}, "1D", rules=rules)
    settings = found.job.model_dump() | {"data": {"symbols": ["EURUSD"]}}
    (workspace / "page.html").write_text(render_challenge(found, found.random, settings), "utf-8")
    page = show(workspace / "page.html", 390)
    assert page.inner_text("h1") == f"Challenge: {_TAG} on EURUSD"
    assert f"attempts ({found.pass_rate:.0%})" in page.inner_text(".verdict")
    assert f"same risk pass {found.random.pass_rate:.0%}" in page.inner_text(".verdict")
    assert page.locator("#attempts tbody tr").count() == len(found.table)
    assert page.locator("#attempts .badge.edge").count() == found.table["passed"].sum()


def test_a_live_runs_page_sets_it_against_its_backtest(show, command, fortnight, workspace):
    bars = fortnight[600:680]
    (workspace / "flip.yaml").write_text(
        "strategy: tests.reports.runs:CoinFlip\nparams: {every: 5}\ndata: {symbols: [EURUSD], timeframe: M1}"
    )
    terminal = FakeTerminal({"EURUSD": bars}, bars.index[40], costs={"commission": 3})
    terminal.on_end = lambda: signal.raise_signal(signal.SIGINT)
    with terminal.installed():
        assert command("live", "flip.yaml", "--venue", "mt5", "--out", "run")[0] == 0
    page = show(workspace / "run", 390)
    assert "commission: 3}" in page.inner_text("#live")
    assert page.locator("#live .sortable tbody tr").count() == len(load_run(workspace / "run").positions) > 3


def test_a_setting_in_a_sentence_is_shown_as_code(show, fortnight, workspace):
    result = run(CoinFlip(every=1), {"EURUSD": fortnight}, data={"timeframe": "D1"})
    for path in (result.save(workspace / "run"), compare(result).save(workspace / "one.html")):
        page = show(path)
        assert page.inner_text("li code") == "rules.wait_out_rollover: true"
        assert not re.search("`|<code>", page.inner_text("main"))


def test_a_breach_is_said_first_with_its_time(show, workspace):
    bars = candles(100, 100, 90, 90, 90, 120, 120, step="12h")
    result = play(bars, dict.fromkeys((0, 3), lambda ctx: ctx.buy(100)), rules={"daily_loss": 500})
    first = show(result.save(workspace / "run"), 390).locator(".verdict").first.inner_text()
    assert first == "The daily loss limit of 500.00 USD was breached on 2024-03-05 12:00 UTC."


@pytest.mark.parametrize(
    ("prices", "script", "words"),
    [
        ((100,), {}, "No trade was made"),
        ((100, 100, 101), {0: lambda ctx: ctx.buy(1)}, "too few trades (1)"),
        (
            range(100, 150),
            dict.fromkeys(range(48), lambda ctx: ctx.buy(1, max_bars=1)),
            "No position lost money",
        ),
        ((100, 100, 50, 50), {0: lambda ctx: ctx.buy(100)}, "lost all its money on 2024-03-04 12:02 UTC"),
        ((100, 100, 90.9, 107), {0: lambda ctx: ctx.buy(100)}, "was ruined: by 2024-03-04 12:02 UTC"),
    ],
    ids=["no trades", "one trade", "no losses", "blown account", "ruin beside a profit"],
)
def test_an_unusual_run_gives_a_sensible_page(show, workspace, prices, script, words):
    result = play(candles(*prices), script, account={"deposit": 1000, "stop_out": 0})
    text = show(result.save(workspace / "run"), width=390).inner_text("main")
    assert words in text
    assert not re.search(r"\b(nan|inf|NaN|undefined|None(?![. ])|is n/a|100.0% to 100.0%)\b", text)


def test_names_stay_text(show, workspace):
    bars, symbols = candles(100, 100, 101, 102), (_TAG, "=1+1")
    terms = {"instruments": dict.fromkeys(symbols, UNIT["X"])}
    result = run(type(_TAG, (CoinFlip,), {})(every=2, lots=1), dict.fromkeys(symbols, bars), **terms)
    page = show(as_walk_forward_of_a_model(result).save(workspace / "run", ["run", _TAG]))
    assert page.inner_text("h1").startswith(f"{_TAG} on {_TAG}, =1+1")
    assert column(page, "symbol") == list(symbols) * 2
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
    assert {"52.3%", "50.7%"} <= set(page.inner_text("#summary").split())
    assert "Enter when the expected move is over 0.123 times the cost" in page.inner_text("#model")
    assert "There is a hole of 3 hours." in page.inner_text("#data")


def test_the_tear_sheet_is_offline_linked_and_has_a_drawdown_that_began_at_once(show, fortnight, workspace):
    result = run(type(_TAG, (CoinFlip,), {})(every=5), {"EURUSD": fortnight})
    assert (result.daily["equity"] < 10_000).all()
    assert show(result.save(workspace / "run")).locator("nav a:text('Tear sheet')").count() == 0
    result.tear_sheet(workspace / "run" / "tearsheet.html")
    page = show(workspace / "run")
    page.click("nav a:text('Tear sheet')")
    page.wait_for_url("**/tearsheet.html")
    assert _TAG in page.inner_text("h1")
    text, deepest = page.inner_text("body"), result.statistics["growth"]["daily_drawdown"]
    assert re.search(rf"Sharpe\s+{result.metrics['sharpe']:.2f}".rstrip("0"), text)
    assert float(re.search(r"Max Drawdown\s+(-[\d.]+)%", text)[1]) == pytest.approx(-100 * deepest, abs=0.01)
    assert "profit factor, payoff ratio and win rate count days" in text
    assert "favicon" not in page.content()
