"""Made-up MetaTrader 5 tester reports, laid out as the terminal writes them."""

from html import escape

import openpyxl

# time, symbol, type, direction, lots, price, commission, swap, profit
DEALS = [
    ("2024.03.04 10:00:00", "EURUSD", "buy", "in", 1, 1.1, -3, 0, 0),
    ("2024.03.04 12:00:00", "EURUSD", "sell", "out", 1, 1.10005, -3, 0, 5),
    ("2024.03.08 20:00:00", "EURUSD", "sell", "in", 1, 1.11, -3, 0, 0),
    ("2024.03.08 21:00:00", "EURUSD", "sell", "in", 1, 1.12, -3, 0, 0),
    ("2024.03.08 21:30:00", "EURUSD", "buy", "out", 1, 1.1, -3, 0, 2000),
    ("2024.03.11 03:00:00", "EURUSD", "buy", "out", 1, 1.115, -3, -1.5, -500),
]
_HEADER = "Time Deal Symbol Type Direction Volume Price Order Commission Swap Profit Balance Comment"


def report_rows(deals=DEALS, expert="Robot", label=str):
    def money(amount):
        return f"{amount:,.2f}".replace(",", " ")

    settings = {"Expert:": expert, "Symbol:": "EURUSD", "Period:": "H1 (2024.03.04 - 2024.03.16)"}
    settings |= {"Inputs:": "Fast=20", "Company:": "Broker", "Currency:": "USD"}
    settings |= {"Initial Deposit:": "10 000.00", "Leverage:": "1:100"}
    rows = [[label("Strategy Tester Report")], ["Broker-Demo (Build 5000)"], [label("Settings")]]
    rows += [[label(name), value] for name, value in settings.items()]
    rows += [[label("Balance Drawdown Relative:"), "4.21% (504.50)", label("Equity:"), "7.50% (900.00)"]]
    rows += [[label("Deals")], list(map(label, _HEADER.split()))]
    balance = 0
    for number, (*what, commission, swap, profit) in enumerate(
        [("2024.03.04 00:00:00", "", "balance", "", "", "", 0, 0, 10_000), *deals], 1
    ):
        balance += commission + swap + profit
        amounts = map(money, (commission, swap, profit, balance))
        rows.append([what[0], str(number), *map(str, what[1:]), str(number), *amounts, ""])
    return [*rows, ["", "0.00", "0.00", "0.00", money(balance)]]


def with_results(rows, label=str):
    """With the whole block of results in place of its one row."""
    values = [
        ["100%"],
        ["7461", "7062398", "1"],
        ["1 485.50", "1.00", "1 950.68"],
        ["1 999.00", "504.50 (4.21%)", "5 524.76 (64.04%)"],
        ["-513.50", "4.21% (504.50)", "64.79% (1 451.58)"],
        ["3.89", "495.17", "171.56%"],
        ["2.10", "1.13", "3.46 (99.74%)"],
        ["0.82", "0.27", "-0.2040"],
        ["0:30:00", "7:00:00", "3:10:00"],
    ]
    results = [[cell for value in row for cell in (label("Label") + " (MFE):", value)] for row in values]
    return [*rows[:11], [label("Results")], *results, *rows[12:]]


def write_report(path, rows):
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        lines = ("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>\n" for row in rows)
        path.write_text(f"<html><body><table>{''.join(lines)}</table></body></html>", "utf-16")
    return path
