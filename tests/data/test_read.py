import gzip
import lzma
import struct
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, load_bars, simulate_bars
from backtest.data.parse import archives

OHLCV = ["open", "high", "low", "close", "volume"]
HEADER = "time,open,high,low,close,volume"
COMMAS, SEMICOLONS, TABS = (
    mark.join(["", "{o:.5f}", "{h:.5f}", "{l:.5f}", "{c:.5f}", "{v}"]) for mark in ",;\t"
)
PLAIN = "{t:%Y-%m-%d %H:%M:%S}Z" + COMMAS
MT5_HEADER = "<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>"
BROKER = "Etc/GMT-2"  # NY+7 in winter


def same(found, expected, columns=OHLCV):
    pd.testing.assert_frame_equal(found[columns], expected[columns], check_freq=False, rtol=1e-12)


def text(content, name="bars.csv"):
    Path(name).write_text(content, encoding="utf-8")
    return name


LAYOUTS = {
    "mt4": ("EURUSD1.csv", "{t:%Y.%m.%d,%H:%M}" + COMMAS, "", BROKER, "NY+7"),
    "mt5": ("a.csv", "{t:%Y.%m.%d\t%H:%M:%S}" + TABS + "\t0\t12", MT5_HEADER, BROKER, "NY+7"),
    "mt5 python": ("a.csv", "{e}" + COMMAS, "time,open,high,low,close,tick_volume", "UTC", "UTC"),
    "histdata": ("DAT_ASCII_EURUSD_M1_202401.csv", "{t:%Y%m%d %H%M%S}" + SEMICOLONS, "", "Etc/GMT+5", None),
    "metastock": ("a.txt", "EURUSD,{t:%Y%m%d%H%M}" + COMMAS, "", "UTC", "UTC"),
    "binance": ("a.csv", "{e}000000" + COMMAS + ",{e}999999,1169995682,7,1.5,617352094,0", "", "UTC", None),
    "kraken": ("a.csv", "{e}" + COMMAS + ",3", "", "UTC", None),
    "milliseconds": ("a.csv", "{e}000" + COMMAS, HEADER, "UTC", None),
    "nanoseconds": ("a.csv", "{e}000000000" + COMMAS, HEADER, "UTC", None),
    "dukascopy": ("a.csv", "{t:%d.%m.%Y %H:%M:%S}.000" + COMMAS, "Gmt " + HEADER, "UTC", None),
    "offset": (
        "a.csv",
        "{t:%d.%m.%Y %H:%M:%S}.000 GMT{t:%z}" + COMMAS,
        "Local " + HEADER,
        "Asia/Kolkata",
        None,
    ),
    "iso offset": ("a.csv", "{t}" + COMMAS, HEADER, "America/New_York", None),
    "oanda": (
        "a.csv",
        "7,{v},{t:%Y-%m-%dT%H:%M:%S}.000000000Z,{o},{h},{l},{c},EUR_USD",
        ",volume,time,Open,High,Low,Close,Pair",
        "UTC",
        None,
    ),
    "title": (
        "a.csv",
        "{e},{t:%Y-%m-%d}" + COMMAS,
        "Prices\n\nUnix,Date,Open,High,Low,Close,Volume ETH",
        "UTC",
        None,
    ),
    "american": (
        "a.csv",
        "{t.month}/{t.day}/{t:%Y %I:%M %p}" + COMMAS,
        HEADER,
        "Etc/GMT+5",
        "america/new_york",
    ),
    "month names": ("a.csv", '"{t:%b %d, %Y %H:%M}"' + COMMAS, HEADER.upper(), "Etc/GMT-3", "UTC+3"),
    "short hours": ("a.csv", "{t:%d/%m/%Y} {t.hour}:{t:%M}" + COMMAS, HEADER, "UTC", "UTC"),
    "lost zeros": ("a.csv", "{t:%Y%m%d},{t.hour}{t:%M%S}" + COMMAS, "date," + HEADER, "UTC", "UTC"),
    "reordered": ("a.csv", "{c}| {v}| {l}| {t}| {h}| {o}", "Close| Vol.| Low| Date| High| Open", "UTC", None),
    "ragged": ("a.csv", PLAIN + ",,\n   ", HEADER, "UTC", None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_bars(layout, bars, write):
    name, row, header, zone, told = LAYOUTS[layout]
    same(load_bars(write(name, bars, row, header, zone), timezone=told), bars)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings_decimal_commas_and_newest_first(encoding, bars, write):
    header = "Data;Abertura;Máximo;Mínimo;Fechamento;Volume"
    path = write("a.csv", bars[::-1], "{t:%d/%m/%Y %H:%M}" + SEMICOLONS, header)
    path.write_bytes(path.read_text("utf-8").replace(".", ",").replace("\n", "\r\n").encode(encoding))
    same(load_bars(path, timezone="UTC"), bars)


@pytest.mark.parametrize("suffix", ["parquet", "feather", "xlsx", "csv.gz", "zip"])
def test_containers(suffix, bars):
    table, path = bars.tz_localize(None).reset_index(), f"a.{suffix}"
    if suffix == "xlsx":
        table.to_excel(path, index=False, startrow=2, startcol=1)
    elif suffix == "zip":
        table.to_csv(path, compression={"method": "zip", "archive_name": "inner/a.csv"})
    else:
        getattr(table, f"to_{suffix.removesuffix('.gz')}")(path)
    same(load_bars(path, timezone="UTC"), bars)


def test_a_folder_of_parts_is_one_series(bars, write):
    write("in/EURUSD_2024-02.csv", bars[100:], PLAIN, HEADER)
    write("in/EURUSD_2024-01.csv", bars[:110], PLAIN, HEADER)
    text("Gap of 85s found", "in/EURUSD_2024-01.txt")
    same(load_bars("in"), bars)
    write("in/EURUSD_5.csv", bars[::5], PLAIN, HEADER)
    with pytest.raises(InputError, match="not one series"):
        load_bars("in")


def test_ninjatrader_stamps_the_close(bars, write):
    late = bars.set_axis(bars.index + pd.Timedelta("1min"))
    same(load_bars(write("6E 03-24.Last.txt", late, "{t:%Y%m%d %H%M%S}" + SEMICOLONS)), bars)
    same(load_bars(write("a.csv", late, PLAIN, HEADER), stamp="close"), bars)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (MT5_HEADER.replace("<TIME>\t", "") + "\n", "2024.01.{:02}\t1.1\t1.2\t1.0\t1.1\t5\t0\t12"),
        ("", "2024.01.{:02},00:00,1.1,1.2,1.0,1.1,5"),
    ],
)
def test_metatraders_daily_bars_open_at_the_rollover(workspace, header, row):
    path = workspace / "EURUSD_Daily.csv"
    path.write_text(header + "\n".join(map(row.format, (9, 10, 11))))
    assert load_bars(path).index[0] == pd.Timestamp("2024-01-08 17:00", tz="America/New_York")
    assert load_bars(path, timezone="UTC").index[0] == pd.Timestamp("2024-01-09", tz="UTC")


def test_metatraders_epoch_is_the_brokers_clock(bars, write):
    path = write("a.csv", bars.shift(freq="2h"), "{e}" + COMMAS, "time,open,high,low,close,tick_volume")
    same(load_bars(path, timezone="NY+7"), bars)


def test_only_the_chosen_columns_name_says_utc(bars, write):
    path = write("a.csv", bars, "{t:%Y-%m-%d %H:%M}" + COMMAS + ",x", HEADER + ",Saved (UTC)")
    with pytest.raises(InputError, match="name no zone"):
        load_bars(path)


def test_a_symbol_in_another_case_loses_no_row():
    path = text("date,symbol,open,high,low,close\n2024-01-02,KO,1,1,1,1\n2024-01-03,ko,1,1,1,1\n")
    assert len(load_bars(path, "KO")) == 2


def test_an_empty_time_of_day_is_not_midnight():
    path = text("date,time,open,high,low,close\n2024-01-02,10:00,1,1,1,1\n2024-01-02,,1,1,1,1\n")
    with pytest.raises(InputError, match="line 3"):
        load_bars(path, timezone="UTC")


def test_thousands_marks_and_abbreviated_volumes():
    bar = load_bars(
        text(
            '"Date","Price","Open","High","Low","Vol."\n"05/16/2024","63,622.8","64,005","65,448","63,600","60.58K"'
        )
    )
    assert bar.iloc[0].tolist() == [64005, 65448, 63600, 63622.8, 60580]
    bar = load_bars(text("date;open;high;low;close;volume\n2024-05-16;4.894,0;4.928,5;4.881;4 926,25;2.551"))
    assert bar.iloc[0].tolist() == [4894, 4928.5, 4881, 4926.25, 2551]


def test_an_unclear_comma_is_asked_about():
    path = text("date\topen\thigh\tlow\tclose\n2024-05-16\t150,123\t150,125\t150,120\t150,121")
    with pytest.raises(InputError, match="line 2: open '150,123' could have a decimal comma"):
        load_bars(path)
    assert load_bars(path, decimal=",")["open"].item() == 150.123
    assert load_bars(path, decimal=".")["open"].item() == 150123


def test_unclear_dates_are_asked_about():
    path = text("date,open,high,low,close\n01/02/2024,1,1,1,1\n02/02/2024,1,1,1,1\n")
    with pytest.raises(InputError, match="01 February 2024 or 02 January 2024"):
        load_bars(path)
    assert load_bars(path, dates="mdy").index[0] == pd.Timestamp("2024-01-02", tz="UTC")


def test_columns_by_order_and_by_name(bars, write):
    row = "{e},{l},{h},{o},{c},{v}"
    with pytest.raises(InputError, match="another order"):
        load_bars(write("a.csv", bars, row))
    same(load_bars("a.csv", columns="time,low,high,open,close,volume"), bars)
    with pytest.raises(InputError, match=r"lacks open.*It has: when, a, b"):
        load_bars(write("b.csv", bars, row, "when,a,b,first,final,n"))
    names = {"time": "when", "low": "a", "high": "b", "open": "first", "close": "final", "volume": "n"}
    same(load_bars("b.csv", columns=names), bars)


def test_other_columns_are_kept(bars, write):
    found = load_bars(write("a.csv", bars, PLAIN + ",0.5,calm", HEADER + ",RSI,Mood"))
    assert found.iloc[0][["RSI", "Mood"]].tolist() == [0.5, "calm"]


def test_yfinance_with_several_tickers():
    path = text(
        "Price,Close,Close,High,High,Low,Low,Open,Open\nTicker,A,B,A,B,A,B,A,B\nDate,,,,,,,,\n"
        "2024-01-02,10.5,,11.0,,9.0,,10.0,\n2024-01-03,10.5,21.0,11.0,22.0,9.0,19.0,10.0,20.0\n"
    )
    assert load_bars(path, "B").to_numpy().tolist() == [[20, 22, 19, 21, 0]]
    assert len(load_bars(path, "A")) == 2
    with pytest.raises(InputError, match="holds 2 symbols"):
        load_bars(path)


def test_a_split_is_adjusted_away():
    found = load_bars(
        text("Date,Open,High,Low,Close,Adj Close\n2024-01-02,98,104,96,100,50\n2024-01-03,50,52,49,51,51\n")
    )
    assert found[OHLCV[:4]].to_numpy().tolist() == [[49, 52, 48, 50], [50, 52, 49, 51]]


def test_spreads_become_price_units(bars, write):
    path = write("a.csv", bars, "{t:%Y.%m.%d\t%H:%M:%S}" + TABS + "\t0\t12", MT5_HEADER)
    assert set(load_bars(path, timezone="UTC")["spread"]) == {0.00012}
    path = text("date,open,high,low,close,spread\n2024-01-02,38000.5,38001.5,38000.5,38001.0,2")
    with pytest.raises(InputError, match="spread_unit"):
        load_bars(path)
    assert [load_bars(path, spread_unit=unit)["spread"].item() for unit in ("points", "price")] == [0.2, 2]


def test_bids_and_asks_give_a_spread(bars, write):
    asks = bars.assign(**{name: bars[name] + 0.0002 for name in OHLCV[:4]})
    bars.add_prefix("bid").join(asks.add_prefix("ask")).to_csv("both.csv")
    write("in/EURUSD_BID.csv", bars, PLAIN, HEADER)
    write("in/EURUSD_ASK.csv", asks, PLAIN, HEADER)
    for path in ("both.csv", "in"):
        same(load_bars(path), bars.assign(spread=0.0002), [*OHLCV[:4], "spread"])


def test_asks_alone_must_be_declared(bars, write):
    path = write("EURUSD_ASK.csv", bars, PLAIN, HEADER)
    with pytest.raises(InputError, match="Set `side` to ask"):
        load_bars(path)
    found = load_bars(path, side="ask")
    np.testing.assert_allclose(found["close"] + 0.00012, bars["close"], rtol=1e-12)
    assert set(found["spread"]) == {0.00012}


def test_metatraders_ticks_keep_the_side_that_did_not_change():
    path = text(
        "<DATE>\t<TIME>\t<BID>\t<ASK>\t<LAST>\t<VOLUME>\t<FLAGS>\n"
        "2024.01.02\t10:00:00.100\t1.10000\t1.10010\t\t\t6\n2024.01.02\t10:00:00.100\t1.10005\t\t\t\t2\n"
        "2024.01.02\t10:01:30.250\t\t1.10020\t\t\t4\n"
    )
    ticks = load_bars(path, timezone="UTC")
    assert ticks[["bid", "ask"]].to_numpy().tolist() == [[1.1, 1.1001], [1.10005, 1.1001], [1.10005, 1.1002]]
    assert ticks.index[-1] == pd.Timestamp("2024-01-02 10:01:30.250Z")
    minutes = load_bars(path, timezone="UTC", timeframe="M1")
    assert minutes[OHLCV].iloc[0].tolist() == [1.1, 1.10005, 1.1, 1.10005, 2]


def test_bi5_months_count_from_zero_in_dukascopys_folders():
    (folder := Path("USDJPY/2024/01/05")).mkdir(parents=True)
    candle = struct.pack(">5if", 60, 150100, 150200, 150000, 150300, 2.5)
    (folder / "BID_candles_min_1.bi5").write_bytes(lzma.compress(candle, lzma.FORMAT_ALONE))
    found = load_bars("USDJPY")
    assert found.index[0] == pd.Timestamp("2024-02-05 00:01Z")
    assert found.iloc[0].tolist() == [150.1, 150.3, 150.0, 150.2, 2.5]


@pytest.mark.parametrize(("name", "day"), [("2024_02_05", "2024-02-05"), ("2024_01_06", "2024-02-06")])
def test_a_renamed_bi5_counts_months_from_one_unless_the_market_was_closed(name, day, caplog):
    tick = struct.pack(">3i2f", 250, 110012, 110000, 1, 1)
    (path := Path(f"EURUSD_{name}_09h_ticks.bi5")).write_bytes(lzma.compress(tick, lzma.FORMAT_ALONE))
    found = load_bars(path)
    assert (found.index[0], found["ask"].item()) == (pd.Timestamp(f"{day} 09:00:00.250Z"), 1.10012)
    assert "read with January as" in caplog.text


def test_dukascopys_weekend_filler_is_left_out():
    rows = [
        f"{day}.01.2024 00:00:00.000,1.1,1.1,1.1,1.1,{volume}" for day, volume in [(19, 5), (20, 0), (22, 0)]
    ]
    assert load_bars(text("\n".join(["Gmt " + HEADER, *rows]))).index.day.tolist() == [19, 22]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2024-01-16 23:00:30Z,1.1,1100,1.1,1.1,1", "line 153: the bar at .* over 8 times"),
        ("2024-01-16 23:00:30Z,1100,1100,1100,1100,1", "line 153: the bar at .* over 8 times"),
        ("2024-01-16 23:00:30Z,1.1,1.0,1.2,1.1,1", "line 153: the bar at .* impossible"),
        ("2024-01-16 23:00:30Z,1.1,,1.1,1.1,1", "line 153: the bar at .* lacks a price"),
        ("2024-01-16 23:00:30Z,1.1,1.1x,1.1,1.1,1", "line 153: high '1.1x' is not a number"),
        ("2024-01-46 23:00:30Z,1.1,1.1,1.1,1.1,1", "line 153: time '2024-01-46 23:00:30Z' is not a date"),
        (",1.1,1.1,1.1,1.1,1", "line 153: time .* is not a date"),
        ("2024-01-16 23:00:30Z,1,1,1.1,1.1,1.1,1", "line 153: more cells"),
        ('2024-01-16 23:00:30Z,1.1,1.1,1.1,1.1,"1', "quotation mark"),
        ("2024-01-16 22:00:00Z,1.1,1.1,1.1,1.1,1", "line 2 and .*line 153: .*two bars at 2024-01-16 22:00"),
    ],
)
def test_damage_is_refused_with_its_line(line, message, bars, write):
    lines = write("a.csv", bars, PLAIN, HEADER).read_text().splitlines()
    with pytest.raises(InputError, match=message):
        load_bars(text("\n".join([*lines[:151], "", line, *lines[151:]])))


def test_repeated_headers_empty_rows_and_a_footer_are_passed_over(bars, write, caplog):
    lines = write("a.csv", bars, PLAIN, HEADER).read_text().splitlines()
    same(load_bars(text("\n".join([*lines[:9], ",,,,,", HEADER, *lines[9:], "Total,9,9,9,9,9"]))), bars)
    assert "The footer at bars.csv, line 304 was left out" in caplog.text


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.zip", "a.xlsx", "a.csv.gz", "a.bi5"])
@pytest.mark.parametrize("content", [b"", b"time,open,high,low,close\n", bytes(range(256))])
def test_files_without_bars_are_refused(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=r"a\."):
        load_bars(name)


def test_archives_that_unpack_too_far_are_refused(monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 1000)
    Path("a.csv.gz").write_bytes(gzip.compress(bytes(10**6)))
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", bytes(10**6))
    Path("a.xlsx").write_bytes(Path("a.zip").read_bytes())
    for name in ("a.csv.gz", "a.zip", "a.xlsx"):
        with pytest.raises(InputError, match="beyond the limit of 16 GiB"):
            load_bars(name)


def test_an_unknown_clock_is_asked_for_with_a_suggestion():
    hours = simulate_bars(start="2024-02-20", end="2024-04-20")[::60]
    local = hours.index.tz_convert("America/New_York").tz_localize(None) + pd.Timedelta(hours=7)
    hours.set_axis(local).to_csv("a.csv")
    with pytest.raises(InputError, match=r"name no zone.*weekends point to NY\+7"):
        load_bars("a.csv")
    same(load_bars("a.csv", timezone="NY+7"), hours)


def test_histdatas_zips_are_the_reference_bars(real_folder, real_bars):
    if not (folder := real_folder.parent / "histdata").exists():
        pytest.skip("there are no HistData downloads beside the real bars")
    pd.testing.assert_frame_equal(load_bars(folder), real_bars("EURUSD"), check_exact=True)


def test_indias_lakhs():
    path = text(
        '"Date ","OPEN ","HIGH ","LOW ","close ","VOLUME "\n'
        '"03-Jul-2025","1,210.00","1,222.50","1,205.00","1,220.10","12,34,567"'
    )
    assert load_bars(path).iloc[0].tolist() == [1210, 1222.5, 1205, 1220.1, 1_234_567]


@pytest.mark.parametrize(("name", "form"), [("json", "values"), ("json.gz", "values"), ("json", "records")])
def test_json_rows_and_records(name, form, bars):
    table = bars.reset_index().assign(time=bars.index.as_unit("ms").asi8)
    Path("in").mkdir()
    table.to_json(f"in/BTC_USDT-1m.{name}", orient=form)
    same(load_bars("in", "BTCUSD"), bars)


def test_json_beside_a_table_is_passed_over(bars, write):
    write("in/EURUSD.csv", bars, PLAIN, HEADER)
    text('{"source": "broker"}', "in/EURUSD_about.json")
    same(load_bars("in", "EURUSD"), bars)
    with pytest.raises(InputError, match="holds no table"):
        load_bars("in/EURUSD_about.json")


def test_a_day_that_is_repeated_with_other_rounding_is_kept_once(caplog):
    rows = [("1513555200000", 18800.04), ("1513555200.0", 18800.02), ("1513468800.0", 19000)]
    path = text("unix,open,high,low,close\n" + "\n".join(f"{t},{o},19000,18000,18500" for t, o in rows))
    assert load_bars(path)["open"].tolist() == [19000, 18800.02]
    assert "differ by rounding, of which the first was kept: 1, the first at 2017-12-18" in caplog.text


@pytest.mark.parametrize(
    ("symbol", "price"),
    [
        *((f"{base}JPY", 18.5) for base in ("HKD", "MXN", "NOK", "SEK", "DKK")),
        ("XAUJPY", 185_000),
        ("BTCUSD", 185_000),
        ("ZARJPY", 1850),
        ("USA500IDXUSD", 1850),
        ("EURCZK", 185),
    ],
)
def test_bi5_prices_have_their_instruments_scale(symbol, price):
    (folder := Path(symbol, "2023/01/02")).mkdir(parents=True)
    candle = struct.pack(">5if", 60, *[1_850_000] * 4, 2.5)
    (folder / "BID_candles_min_1.bi5").write_bytes(lzma.compress(candle, lzma.FORMAT_ALONE))
    assert load_bars(symbol)["close"].item() == price
    with pytest.raises(InputError, match="scale of NEWUSD's prices is not known"):
        load_bars(Path(symbol).rename("NEWUSD"))


@pytest.mark.parametrize("volume", ["12,34,567", "\N{FULLWIDTH DIGIT ONE}0"])
def test_other_digits_among_decimal_commas_are_refused(volume):
    path = text(f"date;open;high;low;close;volume\n2024-05-16;4,5;4,5;4,5;4,5;{volume}")
    with pytest.raises(InputError, match=r"line 2: volume .* is not a number"):
        load_bars(path)


@pytest.mark.parametrize("time", ["{t:%Y-%m-%d %I-%p}", "{t:%Y-%m-%d} {t:%I%p}", "{t:%Y-%m-%d},{t:%I %p}"])
def test_whole_hours_of_a_twelve_hour_clock(write, time):
    hours = pd.date_range("2024-01-16", periods=30, freq="h", tz="UTC")
    bars = pd.DataFrame(1.5, hours, ["open", "high", "low", "close", "volume"])
    header = "date,time" if "," in time else "date"
    path = write("hours.csv", bars, time + ",{o},{h},{l},{c}", header + ",open,high,low,close")
    assert load_bars(path, timezone="UTC").index.tolist() == hours.tolist()
