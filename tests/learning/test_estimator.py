import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from xgboost import XGBRegressor

from backtest import EstimatorStrategy, InputError, Live, run, train
from tests.learning.small import market

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("kind", [Ridge, LogisticRegression])
def test_a_regressor_or_a_classifier_learns_a_planted_edge(kind):
    class Linear(EstimatorStrategy):
        window: int = 20

        def estimator(self):
            return kind()

    metrics = run(Linear, market()).metrics
    assert metrics["direction_accuracy"] > 0.75
    assert metrics["profit_factor"] > 2


def test_xgboost_is_stored_in_its_own_format_and_torch_is_never_imported():
    script = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from backtest import run, simulate_bars
bars = {{"SYNTH": simulate_bars(start="2024-03-04", end="2024-03-16", edge=0.4, edge_bars=20)}}
first, second = (run({str(ROOT / "strategies/boosted.py:Boosted")!r}, bars) for _ in range(2))
assert second.description["models"]["SYNTH"]["reused"] and first.trades.equals(second.trades)
assert first.metrics["profit_factor"] > 2 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(list(Path("nets").rglob("estimator.json"))) == 1


def test_a_stored_estimator_goes_stale_with_its_settings():
    class Trees(EstimatorStrategy):
        def estimator(self):
            return XGBRegressor(**settings)

    settings = {"n_estimators": 2, "max_depth": 2}
    assert [train(Trees, market(2))["SYNTH"]["reused"] for _ in range(2)] == [False, True]
    Live(Trees, market(2))
    settings["max_depth"] = 3
    with pytest.raises(InputError, match=r"another version of settings\.max_depth"):
        Live(Trees, market(2))
    assert not train(Trees, market(2))["SYNTH"]["reused"]
