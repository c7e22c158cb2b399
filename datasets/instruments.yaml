# Your broker's terms. An entry adds a symbol, or changes some of the terms of a built-in one.
# Spread, slippage, swap and stops level are in points; commission is in account currency per lot and side.
# docs/instruments.md lists every key.
#
# EURUSD: {spread: 2, commission: 3.5}
# US500: {point: 0.1, min_lots: 0.1, lot_step: 0.1, spread: 6, swap_long_percent: -8}
# GOLD: {like: stock}
# COCOA: {currency: USD, contract: 10, spread_percent: 0.1}
