from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from backtest import PolicyStrategy


class Ppo(PolicyStrategy):
    window: int = 2
    envs: int = 128
    steps: int = 2_000_000

    def features(self, bars):
        return {f"return_{period}": bars.close.pct_change(period) for period in (1, 5, 15, 30, 60, 120)}

    def learn(self, env):
        # Rewards are shares of the deposit, which are too small to learn from until they are scaled.
        scaled = VecNormalize(env.to_sb3(), norm_obs=False, gamma=0.97)
        batches = {"n_steps": 128, "batch_size": 2048, "n_epochs": 4}
        return PPO("MlpPolicy", scaled, learning_rate=1e-3, gamma=0.97, **batches).learn(self.steps)
