"""Catch a computation that reads later bars: give it another future, and see whether its past changes.

A probe is always compared with a call on as many bars with the same past, so causal code gives the same values,
however long its memory. Short stretches find suspects cheaply, and only a probe of all the bars convicts.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.engine.lookahead.outside import Outside
from backtest.engine.lookahead.probe import WARM_UP, Probe
from backtest.engine.lookahead.shocks import ECHO, GAP, JUMP, MIRROR
from backtest.engine.lookahead.snapshot import Snapshot, mark_random_numbers
from backtest.errors import InputError
from backtest.jit import Array

Outputs = dict[str, Array]
Kind = tuple[str, int] | None  # the rows at which an output changes to a value of this sign; or any row

_CUT_OVER, _AHEAD = 4500, 1500  # in a stretch, the bars that follow the warm-up, and those after the last cut
_STRETCH = WARM_UP + _CUT_OVER + _AHEAD
_CLOSEST, _USUAL, _FARTHEST = 24, 128, 512  # bars between cuts
_JUST_BEFORE = 8  # the bars before each cut that are compared
_SHOCKS = (MIRROR, -JUMP, GAP)  # the jump goes against the output's change, and the gap with it
_FEWEST_TRIALS, _MOST_TRIALS, _MOST_DOUBTS, _REPEATS = 6, 24, 6, 4


class Trial(NamedTuple):
    kind: Kind
    cut: int  # the last of its cuts
    shock: int


Call = Callable[[Any, pd.DataFrame], Outputs]  # of a strategy and bars


def checked_call(
    strategy: Any, call: Call, bars: pd.DataFrame, method: str, first: int, check: bool
) -> Outputs:
    """`call(strategy, bars)`, once fresh copies of the strategy have shown that it reads no later bar."""
    if not check:
        return call(strategy, bars)
    whole, verify = call_to_check(strategy, call, bars, method, first)
    verify()
    return whole


def call_to_check(
    strategy: Any, call: Call, bars: pd.DataFrame, method: str, first: int, most_trials: int = _MOST_TRIALS
) -> tuple[Outputs, Callable[[], None]]:
    """The same, with the check left for later."""
    snapshot = Snapshot(strategy)
    whole = call(strategy, bars)

    def verify() -> None:
        probed = Probe.applied_to(bars)

        def compute(probe: Probe) -> Outputs:
            return call(snapshot.fresh(probe), probed(probe))

        what = f"{type(strategy).__name__}.{method}"
        refuse_lookahead(compute, snapshot.outside, bars, whole, what, first, most_trials)

    return whole, verify


def refuse_lookahead(
    compute: Callable[[Probe], Outputs],
    outside: Outside,
    bars: pd.DataFrame,
    whole: Outputs,
    what: str,
    first: int,
    most_trials: int = _MOST_TRIALS,
) -> None:
    """`whole` is what the real bars gave, and rows before `first` are never traded. A leak raises an error.

    `compute` runs the user's code in `outside`.
    """
    rewind = mark_random_numbers()
    try:
        with np.errstate(all="ignore"):
            if not (check := _Check(compute, bars, whole, what, first)).run(most_trials):
                if not check.works_on_real_bars():  # so the fault is the copy's
                    outside.give_up()
                    check = _Check(compute, bars, whole, what, first)
                    if check.run(most_trials):
                        return
                raise check.unchecked()
    except InputError:
        outside.take_back()
        raise
    finally:
        outside.release()
        rewind()


class _Check:
    def __init__(
        self, compute: Callable[[Probe], Outputs], bars: pd.DataFrame, whole: Outputs, what: str, first: int
    ) -> None:
        self.compute, self.whole, self.what, self.index = compute, whole, what, bars.index
        self.closes, self.all = bars["close"].to_numpy(), Probe.unchanged(micros(bars.index), 0, len(bars))
        # Filling in an indicator's first few values earns nothing, so they are let off.
        self.first = max(first, min(100, len(bars) // 20))
        self.first_cut = max(first, min(500, len(bars) // 4)) + 1
        self.closest, self.spacing = _CLOSEST, min(max(len(bars) // 20, _CLOSEST), _USUAL)
        self.noise: dict[str, float] = {}  # how far each output differs between calls that should agree
        self.failure: Exception | None = None
        self.answered = False
        self.stretches_agreed = 0  # with all the bars; below zero for good, once one has not

    def run(self, most_trials: int) -> bool:
        """False if the code failed on every probe."""
        doubtful = 0
        for trial in self._trials(most_trials):
            if len(self.index) <= 2 * _STRETCH:
                self._convict(self._search(self._comb(trial, self.all, self.whole), self.whole))
                continue
            probes = self._doubts_after_stretch(trial, doubtful)
            doubtful += bool(probes)
            for probe in probes if doubtful <= _MOST_DOUBTS else ():
                self._convict(self._search(probe, self.whole, rounds=1))
        return self.answered or not self.failure

    def works_on_real_bars(self) -> bool:
        return self._call(self.all) is not None

    def unchecked(self) -> Exception:
        assert self.failure
        self.failure.add_note(
            f"(The look-ahead check gave {self.what} bars with other prices, and it failed on all of them. It "
            "should work on any bars. `check: false` runs it unchecked.)"
        )
        return self.failure

    def _trials(self, most: int) -> Iterator[Trial]:
        """A rare leak shows only where an output changes. Each kind of change meets each shock, across the period."""
        if self.first_cut >= len(self.index):
            return
        yield Trial(None, self.first_cut, -JUMP)
        kinds = list(_changes(self.whole, self.first_cut - 1, len(self.index) - 1).items())
        count = min(max(len(_SHOCKS) * len(kinds), _FEWEST_TRIALS), most)
        for number in range(count):
            turn, place = divmod(number, len(kinds))
            kind, rows = kinds[place]
            cut = rows[int(((number + 0.7) / count) ** 0.7 * len(rows))] + 1
            yield Trial(kind, int(cut), _SHOCKS[(turn + place) % len(_SHOCKS)])

    def _doubts_after_stretch(self, trial: Trial, doubtful: int) -> list[Probe]:
        """Try a short stretch. If that does not settle it, returns the probes of all the bars that will.

        A leak from beyond the stretch shows as values unlike the whole's, unless signals are too rare to tell.
        Long memory shows the same way, so only the first such doubts are followed up.
        """
        stop = min(trial.cut + _AHEAD, len(self.index))
        stretch, probes = Probe.unchanged(self.all.times, max(stop - _STRETCH, 0), stop), []
        if self.stretches_agreed > 0 and self._passes_against_whole(trial, stretch):
            return []
        agreed, self.stretches_agreed, real = self.stretches_agreed, -_MOST_TRIALS, self._call(stretch)
        if real and (comb := self._comb(trial, stretch, real)):
            if suspect := self._search(comb, real):
                probes.append(self.all.cut_at(suspect.cuts, suspect.shocks))
            elif self.answered:
                too_rare = doubtful < 1 and trial.kind and len(comb.cuts) < 3
                if not too_rare and (doubtful >= 2 or self._matches_whole(comb, real)):
                    self.stretches_agreed = agreed + (not doubtful and comb.start > 0)
                    return []
        if comb := self._comb(trial, self.all, self.whole):  # its signals may not be the stretch's
            probes.append(self.all.cut_at(comb.cuts[-1:], comb.shocks[-1:]))
        return probes

    def _passes_against_whole(self, trial: Trial, stretch: Probe) -> bool:
        """Where a stretch gives what all the bars gave, those values stand in for a call on its real prices."""
        whole = {name: values[stretch.start : stretch.stop] for name, values in self.whole.items()}
        comb = self._comb(trial, stretch, whole)
        if not comb or len(comb.cuts) < 3:
            return False
        return not self._search(comb, whole, warm_up=WARM_UP) and not self.failure

    def _comb(self, trial: Trial, stretch: Probe, real: Outputs) -> Probe | None:
        """Many cuts in one probe, each just after a change of the trial's kind."""
        start, low = stretch.start, max(self.first_cut, trial.cut - _CUT_OVER) - 1
        if trial.kind is None:
            rows = np.arange(low, trial.cut)
        elif trial.kind[0] in real:
            rows = start + _changed_rows(real[trial.kind[0]], low - start, trial.cut - start)
            rows = rows[np.sign(real[trial.kind[0]][rows - start]) == trial.kind[1]]
        else:
            return None
        chosen, candidates, left = [], rows.data, len(rows)
        while left:
            chosen.append(candidates[left - 1])
            left = bisect_right(candidates, chosen[-1] - self.spacing)
        rows = np.array(chosen[::-1], int)
        if trial.kind is None:  # then the change is that of the price
            change = self.closes[np.minimum(rows + 2 * _USUAL, len(self.index) - 1)] - self.closes[rows // 2]
        else:
            values = real[trial.kind[0]]
            change = values[rows - start] - np.nan_to_num(values[rows - start - 1])
        return stretch.cut_at(rows + 1, np.where(change < 0, -1, 1) * trial.shock) if chosen else None

    def _search(self, probe: Probe | None, real: Outputs, rounds: int = 4, warm_up: int = 0) -> Probe | None:
        """A probe that changes a value before its first cut, if one is found.

        A change just before a later cut may only be the memory of an earlier one, so those are tried farther apart.
        """
        for _ in range(rounds):
            if not probe:
                break
            if (outputs := self._call(probe)) is None:  # the bars were too odd for it, so it gets real ones
                outputs = self._call(probe := probe.cut_at(probe.cuts, np.full(len(probe.cuts), ECHO)))
            if not outputs:
                break
            self.answered = True
            if self._leaks(probe, outputs, real, warm_up):
                return probe
            before = probe.cuts[1:, None] - probe.start - 1 - np.arange(_JUST_BEFORE)
            changed = np.zeros(before.shape, bool)
            for name in _to_compare(outputs, real):
                changed |= self._differ(name, outputs[name][before], real[name][before])
            suspects = 1 + np.flatnonzero(changed.any(1))
            self._adapt_spacing(len(changed), len(suspects))
            kept = suspects[::3]
            probe = probe.cut_at(probe.cuts[kept], probe.shocks[kept]) if len(kept) else None
        return None

    def _adapt_spacing(self, cuts: int, suspects: int) -> None:
        """Cuts come closer from trial to trial, until the code's memory reaches from one to the next."""
        if cuts > 3 and suspects > 0.3 * cuts:
            self.closest = self.spacing = min(self.spacing * 2, _FARTHEST)
        elif cuts > 3:
            self.spacing = max(self.spacing // 2, self.closest)

    def _convict(self, probe: Probe | None) -> None:
        """Raises, unless the same values also change by rounding or by chance."""
        if not probe:
            return
        control, rows = replace(probe, ends=probe.cuts), slice(self.first, probe.cuts[0])
        nudged = self._call(replace(control, nudge=1))  # it may insist on prices that are whole points
        real = nudged or self._call(control) or {}
        leaks = {name: np.arange(rows.start, rows.stop) for name in real}
        for nudge in range(2, 2 + _REPEATS) if nudged else [0] * _REPEATS:
            for name, values in (self._call(replace(control, nudge=nudge)) or {}).items():
                if name in real:
                    self.noise[name] = max(self.noise.get(name, 0), _gap(values[rows], real[name][rows]))
            outputs = self._call(replace(probe, nudge=nudge)) or {}
            if not (leaks := _in_both(self._leaks(probe, outputs, real), leaks)):
                return
        name, found = next(iter(leaks.items()))
        raise InputError(
            f"Look-ahead in {self.what}: '{name}' at {self.index[found[-1]]} is {real[name][found[-1]]:g}, "
            f"but {outputs[name][found[-1]]:g} when the bars from {self.index[probe.cuts[0]]} on are changed. "
            "A value may depend only on its own bar and earlier ones."
        )

    def _leaks(self, probe: Probe, outputs: Outputs, real: Outputs, warm_up: int = 0) -> dict[str, Array]:
        """For each output that changed before the first cut, the rows where it did."""
        low = max(self.first, probe.start and min(probe.start + warm_up, probe.cuts[0] - _JUST_BEFORE))
        rows = slice(low - probe.start, probe.cuts[0] - probe.start)
        return {
            name: low + np.flatnonzero(changed)
            for name in _to_compare(outputs, real)
            if (changed := self._differ(name, outputs[name][rows], real[name][rows])).any()
        }

    def _matches_whole(self, comb: Probe, real: Outputs) -> bool:
        """All but a few ties, which round otherwise in a sum that starts elsewhere."""
        low, high = max(self.first, comb.cuts[-1] - _CUT_OVER), comb.cuts[-1]
        low = max(low, comb.start + WARM_UP) if comb.start else low
        for name in _to_compare(real, self.whole):
            values, whole = real[name][low - comb.start : high - comb.start], self.whole[name][low:high]
            differing = np.count_nonzero(self._differ(name, values, whole))
            if differing and differing > len(_changed_rows(whole, 1, len(whole))) // 10:
                return False
        return True

    def _differ(self, name: str, values: Array, real: Array) -> Array:
        """Float32 and running sums round differently with other bars. The shocks are far larger than that."""
        differ = _unequal(values, real)
        if not differ.any():
            return differ
        if len(finite := real[np.isfinite(real)]):
            allowed = 1e-4 * finite.std() + 1e-6 * np.abs(finite).mean() + 10 * self.noise.get(name, 0)
            differ &= ~(np.abs(values - real) <= allowed)
        return differ & (self.noise.get(name, 0) < np.inf)

    def _call(self, probe: Probe) -> Outputs | None:
        """Causal code may fail on a short stretch, or on odd prices."""
        try:
            return self.compute(probe)
        except Exception as error:
            self.failure = error
            return None


def _to_compare(one: Outputs, other: Outputs) -> list[str]:
    """The outputs that both have, apart from those that are one and the same number for all bars."""
    both = ((name, values, other[name]) for name, values in one.items() if name in other)
    return [
        name for name, ours, theirs in both if ours.strides[0] or theirs.strides[0] or ours[0] != theirs[0]
    ]


def _changes(outputs: Outputs, low: int, high: int) -> dict[Kind, Array]:
    """The rows of each kind, rarest first. For an output that changes at most rows, any row will do."""
    kinds: dict[Kind, Array] = {}
    anywhere = False
    for name, values in outputs.items():
        rows = _changed_rows(values, low, high)
        if len(rows) > (high - low) * 0.75:
            anywhere = True
            continue
        signs = np.sign(values[rows])
        kinds |= {(name, sign): found for sign in (1, -1, 0) if len(found := rows[signs == sign])}
    if anywhere or not kinds:
        kinds[None] = np.arange(low, high)
    return dict(sorted(kinds.items(), key=lambda kind: len(kind[1])))


def _changed_rows(values: Array, low: int, high: int) -> Array:
    low = max(low, 1)
    if not values.strides[0] or high <= low:  # one number for all bars
        return np.zeros(0, int)
    rows = low + (values[low:high] != values[low - 1 : high - 1]).nonzero()[0]
    return rows[~np.isnan(values[rows])]


def _unequal(one: Array, other: Array) -> Array:
    unequal = one != other
    return unequal & ~(np.isnan(one) & np.isnan(other)) if unequal.any() else unequal


def _gap(one: Array, other: Array) -> float:
    return float(
        np.nan_to_num(np.abs(one - other)[_unequal(one, other)], nan=np.inf, posinf=np.inf).max(initial=0)
    )


def _in_both(leaks: Outputs, earlier: Outputs) -> Outputs:
    both = {name: np.intersect1d(rows, earlier[name]) for name, rows in leaks.items() if name in earlier}
    return {name: rows for name, rows in both.items() if len(rows)}
