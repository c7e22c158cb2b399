import pytest

from backtest import load_bars, simulate_bars

HOURS = simulate_bars(end="2024-01-17").iloc[::60]


@pytest.mark.parametrize(
    ("heading", "form"),
    [
        *(("Date", form) for form in ("%Y-%m-%d %H", "%Y-%m-%dT%H", "%Y%m%d%H", "%Y%m%d%H%M")),
        *(("Date", form) for form in ("%a, %d %b %Y %H:%M:%S GMT", "%A %B %d %Y %H:%M")),
        ("Date,Time", "%Y-%m-%d,%H"),
    ],
)
def test_an_hour_alone_and_a_weekday_are_read(tmp_path, heading, form):
    rows = [f"{time:{form}}" for time in HOURS.index]
    mark = ";" if heading == "Date" else ","
    lines = [mark.join([heading, "Open", "High", "Low", "Close"]), *(row + f"{mark}1.1" * 4 for row in rows)]
    (file := tmp_path / "bars.csv").write_text("\n".join(lines))
    assert load_bars(file, timezone="UTC").index.tolist() == HOURS.index.tolist()
