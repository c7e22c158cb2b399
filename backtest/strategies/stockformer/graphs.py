"""Embeddings of which series move together, and of which times follow which."""

import numpy as np
import pandas as pd

from backtest.data.clock import DAY, HOUR
from backtest.jit import Array, inner_kernel, kernel

SLOTS = 168
_EDGE_SHARE = 0.25  # of all pairs, the most strongly correlated
_LAYERS, _WALKS, _WALK_LENGTH, _CONTEXT, _STAY = 3, 80, 10, 5, 0.3


def time_slots(times: Array, timeframe: int) -> Array:
    """The hour of the week; for daily bars, the weekday and its week of the month."""
    if timeframe < DAY:
        return times // HOUR % SLOTS
    dates = pd.DatetimeIndex(times.astype("datetime64[us]"))
    return (dates.day_of_week + 7 * ((dates.day - 1) // 7)).to_numpy()


def slot_graph(slots: Array, horizon: int, size: int) -> tuple[Array, Array]:
    """Each slot's place in the graph of which slots are `horizon` bars apart, and the slot that usually follows it."""
    follows = np.zeros((SLOTS, SLOTS))
    np.add.at(follows, (slots[:-horizon], slots[horizon:]), 1)
    following = np.where(follows.any(1), follows.argmax(1), np.arange(SLOTS))
    return _factorise(np.log1p(follows + follows.T), size), following


def correlation_graph(series: Array) -> Array:
    """`series` is [rows, nodes], NaN where a node has no value."""
    strength = pd.DataFrame(series).corr(min_periods=20).abs().fillna(0).to_numpy() * (
        1 - np.eye(series.shape[1])
    )
    pairs = strength[np.triu_indices(len(strength), 1)]
    return strength > (np.quantile(pairs, 1 - _EDGE_SHARE) if len(pairs) else 0)


def struc2vec(adjacent: Array, size: int, seed: int = 0) -> Array:
    """[nodes, size], in which nodes with the same role in the graph lie together, however far apart they are.

    The walks are those of Ribeiro, Saverese and Figueiredo. Their skip-gram is solved in closed form, as the
    factorisation of pointwise mutual information, so that the result is the same on every run.
    """
    nodes = len(adjacent)
    if nodes < 2:
        return np.zeros((nodes, size))
    weights = np.exp(-_structural_distances(*_ring_degrees(adjacent))) * (1 - np.eye(nodes))
    walks = _walk(weights, np.random.default_rng(seed))
    counts = np.zeros((nodes, nodes))
    for gap in range(1, _CONTEXT + 1):
        np.add.at(counts, (walks[:, :-gap], walks[:, gap:]), 1)
    counts += counts.T
    return _factorise(
        np.log(np.maximum(counts * counts.sum() / np.outer(counts.sum(1), counts.sum(0)), 1)), size
    )


def _ring_degrees(adjacent: Array) -> tuple[Array, Array]:
    """The sorted degrees of the nodes exactly k steps from each node, [k, node, ...], and how many there are."""
    degrees, ring = adjacent.sum(1), np.eye(len(adjacent), dtype=bool)
    reached, rings = ring.copy(), []
    for _ in range(_LAYERS):
        rings.append(ring)
        ring = (ring.astype(int) @ adjacent > 0) & ~reached
        reached = reached | ring
    return np.sort(np.where(rings, degrees + 1.0, np.inf)), np.sum(rings, -1)


@kernel
def _structural_distances(degrees: Array, counts: Array) -> Array:
    layers, nodes = counts.shape
    distances = np.zeros((layers, nodes, nodes))
    for one in range(nodes):
        for other in range(one):
            total = 0.0
            for k in range(layers):
                total += _warp(degrees[k, one, : counts[k, one]], degrees[k, other, : counts[k, other]])
                distances[k, one, other] = distances[k, other, one] = min(total, 300.0)
    return distances


@inner_kernel
def _warp(ones: Array, others: Array) -> float:
    """Dynamic time warping, in which two degrees differ by their ratio less one."""
    if len(ones) == 0 or len(others) == 0:
        return float(len(ones) + len(others))
    costs = np.full(len(others) + 1, np.inf)
    costs[0] = 0.0
    for one in ones:
        diagonal, costs[0] = costs[0], np.inf
        for j, other in enumerate(others):
            step = max(one, other) / min(one, other) - 1
            diagonal, costs[j + 1] = costs[j + 1], step + min(diagonal, costs[j], costs[j + 1])
    return costs[-1]


def _walk(weights: Array, random: np.random.Generator) -> Array:
    """A walker changes layer, upwards where its node has many look-alikes, until it stays to take a step."""
    layers, nodes, _ = weights.shape
    rise = np.log((weights > weights.mean((1, 2), keepdims=True)).sum(2) + np.e)
    cumulative = weights.cumsum(2) / weights.sum(2, keepdims=True)
    path, layer = [np.repeat(np.arange(nodes), _WALKS)], np.zeros(nodes * _WALKS, int)
    for _ in range(_WALK_LENGTH - 1):
        here, moving = path[-1], np.ones(len(layer), bool)
        while (moving := moving & (random.random(len(layer)) >= _STAY)).any():
            up = random.random(len(layer)) < rise[layer, here] / (rise[layer, here] + 1)
            layer = np.clip(layer + moving * np.where(up, 1, -1), 0, layers - 1)
        path.append((cumulative[layer, here] < random.random((len(layer), 1))).sum(1).clip(max=nodes - 1))
    return np.column_stack(path)


def _factorise(likeness: Array, size: int) -> Array:
    """The leading factors of a symmetric matrix, at unit scale, padded with zeros to `size`."""
    values, vectors = np.linalg.eigh(likeness)
    factors = (vectors * np.sqrt(values.clip(min=0)))[:, ::-1][:, :size]
    return np.pad(factors / (factors.std() or 1), ((0, 0), (0, size - factors.shape[1])))
