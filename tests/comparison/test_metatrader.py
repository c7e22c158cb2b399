import re

import numpy as np
import pandas as pd
import pytest

from backtest import InputError
from backtest.comparison.metatrader_file import read_cells
from backtest.comparison.metatrader_positions import match_deals
from backtest.comparison.runs import from_metatrader
from backtest.reports.metatrader_labels import labelled
from tests.reports.tester import DEALS, report_rows, with_results, write_report
from tests.scenes import candles, play


def texts(figures):
    return {label: text for group in labelled(figures).values() for label, text in group.items()}


@pytest.mark.parametrize("name", ["XAUUSD_M5.html", "EURUSD_H4.xlsx"])
def test_a_real_reports_figures_follow_from_its_deals(real_folder, name):
    path = real_folder.parent / "mt5_reports" / name
    if not path.exists():
        pytest.skip("there are no real tester reports beside the bars")
    cells = [cell for row in read_cells(path) for cell in row if cell]
    printed = {cell[:-1]: cells[at + 1] for at, cell in enumerate(cells) if cell.endswith(":")}
    unlabelled = {
        "Maximum consecutive wins ($)": "Maximum ",
        "Maximal consecutive profit (count)": "Maximal ",
    }
    unlabelled["Average consecutive wins"] = "Average "
    ours = {label: text for label, text in texts(from_metatrader(path).metatrader).items() if text != "n/a"}
    assert len(ours) == 44
    for label, text in ours.items():
        theirs = printed.get(label) or printed[unlabelled[label]]
        if label == "History Quality":
            theirs = f"{theirs.partition('%')[0]}.0%"
        if re.fullmatch(r"-?[\d.]+", theirs):  # a spreadsheet holds more digits than it shows
            theirs = f"{float(theirs):.{len(text.partition('.')[2])}f}"
        assert (label, re.sub("[ ,]", "", text)) == (label, theirs.replace(" ", ""))


@pytest.mark.parametrize("suffix", [".html", ".xlsx"])
@pytest.mark.parametrize("label", [str, lambda text: "Ж" * len(text)], ids=["English", "translated"])
def test_entry_commission_is_outside_metatraders_trades_and_inside_ours(workspace, suffix, label):
    compared = from_metatrader(write_report(workspace / f"r{suffix}", report_rows(label=label)))
    theirs = texts(compared.metatrader)
    assert (theirs["Gross Profit"], theirs["Gross Loss"]) == ("1,999.00", "-513.50")
    assert (theirs["Profit Trades (% of total)"], theirs["Average loss trade"]) == ("2 (66.67%)", "-504.50")
    assert compared.metrics["win_rate"] == 1 / 3
    assert compared.metrics["profit_factor"] == pytest.approx(1994 / 508.5)
    assert (compared.metrics["net_profit"], compared.metrics["max_drawdown"]) == (1485.5, 0.075)
    assert (compared.name, compared.settings["params.Fast"]) == ("Robot (MetaTrader)", 20)
    assert compared.settings["account.currency"] == "USD"
    assert compared.daily["equity"].tolist() == [9999] * 4 + [11_990] + [11_485.5] * 5


def test_an_exit_closes_the_position_that_explains_its_profit_and_weekends_do_not_count(workspace):
    figures = texts(from_metatrader(write_report(workspace / "r.html", report_rows())).metatrader)
    holds = [figures[f"{kind} position holding time"] for kind in ("Minimal", "Maximal", "Average")]
    assert holds == ["0:30:00", "7:00:00", "3:10:00"]


def test_a_weekend_takes_48_hours_off_though_the_broker_deals_on_sunday(workspace):
    deals = [
        ("2024.03.08 20:00:00", "XAUUSD", "buy", "in", 0.01, 2000, 0, 0, 0),
        ("2024.03.10 23:00:00", "XAUUSD", "sell", "out", 0.01, 2005, 0, 0, 5),
    ]
    figures = texts(from_metatrader(write_report(workspace / "r.html", report_rows(deals))).metatrader)
    assert figures["Maximal position holding time"] == "3:00:00"


def test_a_page_cut_anywhere_in_its_deals_is_refused(workspace):
    page = write_report(path := workspace / "r.html", report_rows()).read_text("utf-16")
    for end in range(page.index("2024.03.11 03:00") - 10, page.rindex("11 485.5") + 6, 3):
        path.write_text(page[:end], "utf-16")
        with pytest.raises(InputError, match=r"cut short|missing or changed"):
            from_metatrader(path)


def test_the_printed_net_profit_must_be_that_of_the_deals(workspace):
    def report(printed):
        rows = report_rows()
        summary = [
            ["Total Net Profit:", printed, "A:", "1", "B:", "2"],
            ["Gross Profit:", "1", "A:", "1", "B:", "2"],
        ]
        return write_report(workspace / "r.html", [*rows[:11], *summary, *rows[11:]])

    assert from_metatrader(report("1 485.50")).metrics["net_profit"] == 1485.5
    with pytest.raises(InputError, match=r"net profit of 900\.00 and its deals make 1,485\.50"):
        from_metatrader(report("900.00"))


@pytest.mark.parametrize("suffix", [".html", ".xlsx"])
@pytest.mark.parametrize("label", [str, lambda text: "Ж" * len(text)], ids=["English", "translated"])
def test_what_needs_ticks_is_taken_as_printed(workspace, suffix, label):
    rows = with_results(report_rows(label=label), label)
    compared = from_metatrader(write_report(workspace / f"r{suffix}", rows))
    printed = {
        "Recovery Factor": "2.10",
        "Sharpe Ratio": "1.13",
        "History Quality": "100.0%",
        "Bars": "7,461",
        "Equity Drawdown Absolute": "1,950.68",
        "Equity Drawdown Maximal": "5,524.76 (64.04%)",
        "Equity Drawdown Relative": "64.79% (1,451.58)",
        "Margin Level": "171.56%",
        "Correlation (Profits,MFE)": "0.82",
        "Correlation (Profits,MAE)": "0.27",
        "Correlation (MFE,MAE)": "-0.2040",
    }
    assert printed.items() <= texts(compared.metatrader).items()
    assert (compared.metrics["sharpe"], compared.metrics["max_drawdown"]) == (1.13, pytest.approx(0.6479))


def test_nothing_is_guessed_from_results_in_another_layout(workspace):
    rows = [row for row in with_results(report_rows()) if "7461" not in row]
    figures = texts(from_metatrader(write_report(workspace / "r.html", rows)).metatrader)
    assert (figures["Sharpe Ratio"], figures["Equity Drawdown Relative"]) == ("n/a", "64.79% (1,451.58)")


def test_a_netting_reversal_is_a_trade_and_an_entry(workspace):
    deals = [
        ("2024.03.04 10:00:00", "EURUSD", "buy", "in", 1, 1.1, -2, 0, 0),
        ("2024.03.04 11:00:00", "EURUSD", "buy", "in", 1, 1.1, -2, 0, 0),
        ("2024.03.04 12:00:00", "EURUSD", "sell", "in/out", 3, 1.101, -6, 0, 200),
        ("2024.03.04 13:00:00", "EURUSD", "buy", "out", 1, 1.102, -2, 0, -100),
    ]
    compared = from_metatrader(write_report(workspace / "r.html", report_rows(deals)))
    assert compared.metrics["profit_factor"] == pytest.approx(192 / 104)
    assert [compared.metatrader[name] for name in ("long_trades", "short_trades", "longest_hold")] == [
        1,
        1,
        7200,
    ]


def test_a_withdrawal_is_no_loss_and_a_charge_is_one(workspace):
    others = [("2024.03.12 00:00:00", "", kind, "", "", "", 0, 0, -100) for kind in ("balance", "charge")]
    compared = from_metatrader(write_report(workspace / "r.html", report_rows(DEALS + others)))
    assert (compared.metrics["net_profit"], compared.metrics["trades"]) == (1385.5, 3)
    assert "-100.00" in compared.notes[-1]


@pytest.mark.parametrize(
    "change",
    [
        lambda row: ["", "", *row],
        lambda row: [*row, "my note"] if len(row) == 13 else row,
        lambda row: [*row[:9], "0.00", *row[9:]] if len(row) == 13 else row,
    ],
    ids=["moved right", "a column of notes", "a column of fees"],
)
def test_other_layouts_give_the_same_figures(workspace, change):
    plain = write_report(workspace / "plain.xlsx", report_rows())
    changed = write_report(workspace / "changed.xlsx", list(map(change, report_rows())))
    assert from_metatrader(changed).metatrader == from_metatrader(plain).metatrader


def test_a_report_without_trades(workspace):
    metrics = from_metatrader(write_report(workspace / "r.html", report_rows([]))).metrics
    assert (metrics["trades"], metrics["net_profit"], metrics["sharpe"]) == (0, 0, None)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda rows: rows[:-4] + rows[-3:], "rows are missing or changed"),
        (lambda rows: rows[:-2], "cut short"),
        (lambda rows: rows[:-3] + rows[-1:], "cut short"),
        (
            lambda rows: [["Profit in pips" if cell == "USD" else cell for cell in row] for row in rows],
            "not money",
        ),
        (lambda rows: rows[:12], "not a MetaTrader 5 tester report"),
        (lambda rows: [], "not a MetaTrader 5 tester report"),
        (lambda rows: [[cell.replace("2 000.00", "2.000,00") for cell in row] for row in rows], "'2.000,00'"),
    ],
)
def test_a_damaged_report_is_refused_with_the_cause(workspace, damage, message):
    with pytest.raises(InputError, match=message):
        from_metatrader(write_report(workspace / "r.html", damage(report_rows())))


@pytest.mark.parametrize("name", ["r.html", "r.xlsx"])
@pytest.mark.parametrize("content", [b"", b"\x00\x01 not a report"])
def test_a_file_of_another_kind_is_refused(workspace, name, content):
    (workspace / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        from_metatrader(workspace / name)


def test_the_figures_that_need_equity():
    bars = candles(100, 100, 110, (110, 110, 88, 99), 99)
    figures = play(bars, lambda ctx: ctx.buy(10), account={"deposit": 1000, "leverage": 2}).statistics[
        "metatrader"
    ]
    assert (figures["equity_drawdown_absolute"], figures["equity_drawdown_maximal"]) == (120, 220)
    assert figures["equity_drawdown_relative"] == pytest.approx(220 / 1100)
    assert figures["recovery_factor"] == pytest.approx(-10 / 220)
    assert figures["margin_level"] == pytest.approx(880 / 500)
    returns = np.log([1100 / 1000, 990 / 1100])
    assert figures["sharpe"] == pytest.approx(returns.mean() / returns.std() * (1440 * 252) ** 0.5)


def test_a_hedge_uses_the_margin_of_its_larger_side():
    script = {0: lambda ctx: (ctx.buy(10), ctx.sell(4)), 2: lambda ctx: ctx.close_all()}
    statistics = play(candles(*[100] * 8), script, account={"deposit": 1000, "leverage": 2}).statistics
    assert (statistics["metatrader"]["margin_level"], statistics["growth"]["exposure"]) == (2, 3 / 8)


def test_history_quality_counts_holes_and_not_weekends():
    times = [f"2024-03-08 12:0{minute}" for minute in (0, 1, 2, 5)] + ["2024-03-11 12:00", "2024-03-11 12:01"]
    assert play(candles(*[100] * 6, times=times), {}).statistics["metatrader"]["history_quality"] == 6 / 8


def test_the_exits_of_one_position_are_summed():
    deals = pd.DataFrame(
        {
            "action": ["buy", "sell", "sell", "sell", "buy"],
            "direction": ["in", "out", "out", "in", "out"],
            "lots": [2, 1, 1, 1, 1],
            "price": [100, 102, 90, 90, 85],
            "profit": [0, 2, -10, 0, 5],
            "time": pd.date_range("2024-03-04", periods=5),
        }
    ).assign(symbol="X", commission=0.5, swap=0)
    assert match_deals(deals)[0].tolist() == [-9.5, 4]
