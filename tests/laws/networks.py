"""The strategies that need torch, which takes seconds to load."""

import numpy as np
import torch

from backtest import NeuralStrategy, PolicyStrategy
from tests.laws.markets import SYMBOLS
from tests.laws.strategies import Forecasting


class Network(Forecasting, NeuralStrategy):
    window: int = 4
    horizon: int = 2
    epochs: int = 1
    epoch_size: int = 512

    def network(self, features):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(self.window * features, 1))


class Actor(Network):
    """It reads its account, and carries a state."""

    state_size = 1

    def act(self, outputs, account, state):
        mood = 0.5 * state + outputs[0].sign()
        size = torch.where(account.equity < account.balance, 1.0, 2.0) * SYMBOLS[self.symbol].lots
        return torch.stack([mood[0].sign() * size, 40 * account.spread, torch.zeros(())]), mood


class Agent(Forecasting, PolicyStrategy):
    """It learns from one step which way to lean. All of its observation counts, the account too."""

    window: int = 2
    episode: int = 20
    envs: int = 1

    def learn(self, env):
        lean = np.sign(np.ravel(env.reset(seed=0)[0])[0]) or 1
        return lambda observation: 1 + int(lean * np.sign(np.round(observation.sum(), 1)))
