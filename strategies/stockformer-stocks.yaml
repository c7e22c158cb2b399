# Multitask-Stockformer on a panel: hold the ten stocks that it ranks highest, replacing at most two a day.
# It needs one table of daily bars with a `symbol` column, in $BACKTEST_DATA or datasets/, or named with --data.
strategy: stockformer-panel
params: {preset: small, top_k: 10, drop: 2}
data: {symbols: all, timeframe: D1, path: STOCKS_D1.parquet}
train: {start: 2012-09-01, end: 2016-09-01}
test: {start: 2016-09-01, end: 2017-09-02}
account: {deposit: 1000000, leverage: 2}
