# Typical terms of a retail account without commission in 2024. Spread and swap are in points.
# An FX pair that is not listed takes `fx`, and a listed one adds to it.
fx: {contract: 100000, spread: 20, swap_long: -6, swap_short: -6}
EURUSD: {spread: 12, swap_long: -7, swap_short: 2}
GBPUSD: {spread: 15, swap_long: -3, swap_short: -2}
USDJPY: {spread: 15, swap_long: 12, swap_short: -30}
SYNTH: {base: SYN, currency: USD, point: 0.00001, contract: 100000, spread: 12, swap_long: -7, swap_short: 2}
XAUUSD: {base: XAU, currency: USD, point: 0.01, contract: 100, spread: 25, swap_long: -45, swap_short: 20}
XAGUSD: {base: XAG, currency: USD, point: 0.001, contract: 5000, spread: 30, swap_long: -5, swap_short: 2}
BTCUSD:
  {calendar: crypto, base: BTC, currency: USD, point: 0.01, contract: 1, spread: 2500, swap_long: -3500, swap_short: -1000}
ETHUSD:
  {calendar: crypto, base: ETH, currency: USD, point: 0.01, contract: 1, spread: 250, swap_long: -170, swap_short: -50}
# A US ticker, such as AAPL or BRK-B. A lot is one share.
stock: {calendar: stocks, currency: USD, point: 0.01, contract: 1, max_lots: 1000000, spread: 2, commission_percent: 0.02}
