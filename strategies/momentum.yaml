# It needs one table of daily bars with a `symbol` column, in $BACKTEST_DATA or datasets/, or named with --data.
strategy: momentum.py:Momentum
params: {lookback: 252, skip: 21, top: 10, rebalance: 1M}
data: {symbols: all, timeframe: D1, path: STOCKS_D1.parquet}
test: {start: 2013-10-01}
account: {deposit: 1000000, leverage: 2}
