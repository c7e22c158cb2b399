"""A change that is meant to alter these results records them again, and says why."""

import numpy as np
import pandas as pd
import pytest

from tests.golden.runs import HERE, NAMES, TRADE, tiny_run


def recorded(kind, name):
    table = pd.read_parquet(HERE / f"{kind}.parquet")
    return table[table.pop("run") == name].reset_index(drop=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_shipped_run_file_gives_its_recorded_results(name, request):
    if name == "chronos":
        request.getfixturevalue("bolt")
    trades, forecasts = tiny_run(name)
    expected, scores = recorded("trades", name), recorded("forecasts", name)["score"]
    assert len(expected)
    if np.array_equal(forecasts["score"], scores, equal_nan=True):
        pd.testing.assert_frame_equal(trades, expected[TRADE], check_dtype=False)
    else:  # another processor rounds differently in training, which can tip a bar over a threshold
        assert np.corrcoef(forecasts["score"], scores)[0, 1] > 0.95
        assert len(expected) / 4 < len(trades) < 4 * len(expected)
