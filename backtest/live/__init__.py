"""Trade bar by bar as the market moves: on recorded bars, or through a MetaTrader 5 terminal."""
