# An agent that learns from profit, with Stable-Baselines3's PPO. It needs the `rl` extra.
strategy: ppo.py:Ppo
data: {symbols: [EURUSD], timeframe: M1, stand_in: SYNTH, synth: {edge: 0.1}}
train: {start: 2024-01-01, end: 2025-01-01}
test: {start: 2025-01-01, end: 2025-03-01}
