from xgboost import XGBRegressor

from backtest import EstimatorStrategy


class Boosted(EstimatorStrategy):
    """Boosted trees forecast the return over the next `horizon` bars."""

    depth: int = 3

    def estimator(self):
        return XGBRegressor(
            n_estimators=300, max_depth=self.depth, learning_rate=0.05, early_stopping_rounds=20
        )

    def fit_estimator(self, estimator, train, held_out):
        estimator.fit(*train, eval_set=[held_out], verbose=False)

    def features(self, bars):
        returns = {f"return_{n}": bars.close.pct_change(n) for n in (1, 3, 12, 48)}
        return returns | {"volatility": returns["return_1"].rolling(48).std()}
