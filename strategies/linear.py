from sklearn.linear_model import LogisticRegression

from backtest import EstimatorStrategy


class Linear(EstimatorStrategy):
    """A linear model on the newest bar's features: what every other model has to beat."""

    def estimator(self):
        return LogisticRegression()
