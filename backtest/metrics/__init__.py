"""The numbers that judge a run: its trades and equity, its forecasts, and those of MetaTrader."""
