"""The actor that the articles put behind AMCT's and Stockformer's encoders."""

import torch
from torch import Tensor, nn

from backtest.nets.blocks import Centre, Shortcut, action_layer, at_zero


class ActorNet(nn.Module):
    """A subclass encodes windows, and ends with `latent`. There is no memory between bars for `scan` to keep."""

    scan_size = act_size = 0
    proposes = False

    def add_actor(self, encoded: int, hidden: int, account_size: int) -> None:
        self.summarise, self.centre = nn.Linear(encoded, hidden), Centre(encoded)
        self.direction, self.read_account = at_zero(nn.Linear(hidden, 2)), nn.Linear(account_size, 32)
        self.actor = nn.Sequential(
            nn.Linear(hidden + 32, hidden),
            nn.LeakyReLU(),
            *(part for _ in range(2) for part in (nn.Linear(hidden, hidden), nn.Sigmoid())),
            nn.Linear(hidden, 12),
        )
        self.output, self.shortcut = action_layer(), Shortcut(account_size)

    def latent(self, encoded: Tensor) -> Tensor:  # [batch, encoded] -> [batch, 2 + hidden]
        summary = self.summarise(self.centre(encoded))
        return torch.cat([self.direction(summary), summary], -1)

    def policy(self) -> nn.Module:
        """The layers of `act`."""
        return nn.ModuleList([self.read_account, self.actor, self.output, self.shortcut])

    def scan(self, latents: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return latents, state

    def act(self, latents: Tensor, account: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        seen = torch.cat([latents[..., 2:], self.read_account(account).sigmoid()], -1)
        action, log_variance = self.actor(seen).chunk(2, -1)
        if self.training:
            action = action + torch.randn_like(action) * (log_variance / 2).exp()
        logits = self.output(action.unflatten(-1, (2, 3))).flatten(-2) + self.shortcut(account)
        return torch.cat([latents[..., :2], logits], -1), state
