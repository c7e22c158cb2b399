"""Steps a second of our environment and of the public ones, with random actions and a window of 32.

python -m benchmarks.env_speed EURUSD_M1.parquet --peers PEERS/bin/python

The peers have an environment of their own, made from peers.txt. Each case runs in a process of its own, on CPU time.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd

from benchmarks.timing import peak_megabytes

WINDOW, EPISODE, SECONDS = 32, 1440, 3
PEERS = ("gym-anytrading", "gym-trading-env")


def make(case, bars):
    if case == "gym-anytrading":
        from gym_anytrading.envs import ForexEnv

        return ForexEnv(bars.tz_localize(None).rename(columns=str.capitalize), WINDOW, (WINDOW, len(bars)))
    if case == "gym-trading-env":
        from gym_trading_env.environments import TradingEnv

        shape = {f"feature_{name}": bars[name] / bars.close - 1 for name in ("open", "high", "low")}
        table = bars.tz_localize(None).assign(
            feature_return=bars.close.pct_change().to_numpy(), **{k: v.to_numpy() for k, v in shape.items()}
        )
        return TradingEnv(table.dropna(), positions=[-1, 0, 1], windows=WINDOW, trading_fees=1e-5, verbose=0)
    from backtest import make_env

    return make_env({"EURUSD": bars}, window=WINDOW, envs=None if case == "1" else int(case))


def measure(case, path):
    """The best of many whole episodes, each with its reset."""
    bars = pd.read_parquet(path).set_index("time").loc["2024-03":"2024-04"]
    env, rates = make(case, bars[["open", "high", "low", "close", "volume"]]), []
    count = getattr(env, "num_envs", 1)
    choices = getattr(env, "single_action_space", env.action_space).n
    actions = np.random.default_rng(0).integers(choices, size=(EPISODE, count))
    actions = actions[:, 0].tolist() if count == 1 else list(actions)
    env.reset(seed=0)
    until = time.process_time() + SECONDS
    while (started := time.process_time()) < until:
        for action in actions:
            env.step(action)
        env.reset()
        rates.append(len(actions) * count / (time.process_time() - started))
    return max(rates), peak_megabytes()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars")
    parser.add_argument("--peers", help="the Python that has the peers")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        warnings.simplefilter("ignore")
        print(json.dumps(measure(options.case, options.bars)))
        sys.exit()
    cases = dict.fromkeys(PEERS if options.peers else (), options.peers) | dict.fromkeys(
        ("1", "256"), sys.executable
    )
    found = {}
    print("| Environment | Steps a second | Peak MB | Times gym-anytrading | Times gym-trading-env |")
    for case, python in cases.items():
        command = [python, "-m", "benchmarks.env_speed", options.bars, "--case", case]
        found[case], megabytes = json.loads(subprocess.check_output(command).splitlines()[-1])
        ratios = [
            f"{found[case] / found[peer]:.1f}" if case.isdigit() and peer in found else "" for peer in PEERS
        ]
        name = f"Ours, {case} at once" if case.isdigit() else case
        print(f"| {name} | {found[case]:,.0f} | {megabytes:.0f} | {' | '.join(ratios)} |", flush=True)
