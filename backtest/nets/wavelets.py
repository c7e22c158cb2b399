"""Splits of a window into slow and fast bands, each as a matrix over its bars.

They act inside one past window, so nothing later can reach them.
"""

import math

import torch
from torch import Tensor

_ROOT3 = math.sqrt(3)
_SYM2 = [tap / (4 * math.sqrt(2)) for tap in (1 + _ROOT3, 3 + _ROOT3, 3 - _ROOT3, 1 - _ROOT3)]


def sym2_bands(length: int) -> Tensor:
    """[2, 1, length, length]: one level of the sym2 transform with mirrored ends, each band inverted alone."""
    count = (length + 3) // 2
    analysis, synthesis = torch.zeros(2, count, length, dtype=torch.float64)
    for coefficient in range(count):
        for offset, tap in enumerate(_SYM2):
            bar = 2 * coefficient - 2 + offset
            folded = bar % (2 * length)
            analysis[coefficient, min(folded, 2 * length - 1 - folded)] += tap
            if 0 <= bar < length:
                synthesis[coefficient, bar] = tap
    low = synthesis.T @ analysis
    return torch.stack([low, torch.eye(length) - low])[:, None].float()


def legendre_filters(count: int, taps: int, constant: bool) -> Tensor:
    """[count, taps], of unit length, on a grid inside (-1, 1). Without the `constant` the level is discarded."""
    grid = (2 * torch.arange(taps, dtype=torch.float64) + 1) / taps - 1
    degrees = torch.arange(count, dtype=torch.float64)[:, None] + (not constant)
    filters = torch.special.legendre_polynomial_p(grid, degrees)
    return (filters / filters.norm(dim=1, keepdim=True)).float()


def legendre_bands(length: int, count: int, constant: bool, taps: int = 24) -> Tensor:
    """[2, count, length, length]: each filter over the `taps` bars up to each bar, the first bar repeating.

    The fast band's filters are the slow band's with every other sign changed.
    """
    low = legendre_filters(count, taps, constant)
    filters = torch.stack([low, low * (-1.0) ** torch.arange(taps)])
    sources = (torch.arange(length)[:, None] - taps + 1 + torch.arange(taps)).clamp(min=0)
    return torch.einsum("bkt,lts->bkls", filters, torch.eye(length)[sources])
