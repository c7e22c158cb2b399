# Your broker's terms. An entry adds a symbol, or changes some of the terms of a built-in one.
# Spread, slippage, swap and stops level are in points; commission is in account currency per lot and side.
# Without `slippage`, stops fill past their level by the broker's model; a number is flat.
#
# EURUSD: {spread: 2, commission: 3.5}
# US500: {currency: USD, point: 0.1, contract: 1, min_lots: 0.1, lot_step: 0.1, spread: 6, swap_long: -12}
