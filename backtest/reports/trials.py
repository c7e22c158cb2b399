"""A sweep's trials as charts and lists, which stay small however many there are."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from backtest.jit import Array
from backtest.metrics.record import SweepSummary
from backtest.reports.labels import label_of, text_of
from backtest.reports.search_plot import Scale, SearchPlot, metric_scale, setting_scale, stepped_scale
from backtest.reports.setting_text import setting_text

NO_SKILL = {"profit_factor": 1, "direction_accuracy": 0.5}  # and zero for the other objectives
_MAPPED_AXES, _MOST_CELLS, _MOST_TIPS = 5, 20, 200
_IN_A_CELL = {"too few trades": "few", "ruined": "ruined", "failed": "failed"}


def score_of(metrics: Mapping[str, Any], objective: str) -> float:
    """A profit factor without losses is infinite, and what is otherwise undefined is NaN."""
    score = float(np.nan if metrics.get(objective) is None else metrics[objective])
    return np.inf if objective == "profit_factor" and np.isnan(score) and metrics["win_rate"] == 1 else score


def score_text(score: float | None, objective: str) -> str:
    return "no losses" if score == np.inf else text_of(score, objective)


def choice_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {setting_text(value, digits=6)}" for name, value in settings.items())


def objective_scale(title: str, scores: Array, objective: str) -> Scale:
    return metric_scale(title, scores, percent="%" in text_of(1, objective))


class Trials:
    def __init__(self, table: pd.DataFrame, sweep: SweepSummary) -> None:
        self.table, self.sweep = table, sweep
        self.objective, self.winner = sweep["objective"], sweep["winner_row"]
        self.scores = table[self.objective].to_numpy(float, copy=True)
        if self.objective == "profit_factor":
            self.scores[np.isnan(self.scores) & (table["win_rate"] > 0)] = np.inf
        self.can_win = table["excluded"].isna().to_numpy() & ~np.isnan(self.scores)
        # The winner leads its ties, since the sort is stable and it is the first of them.
        self.ranked = np.lexsort((-self.scores, ~self.can_win))

    def listed(self, best: int, barred: int) -> list[dict[str, Any]]:
        """The best that could win, and then the best that could not."""
        contenders, others = np.split(self.ranked, [self.can_win.sum()])
        listed: dict[str, dict[str, Any]] = {}
        for row in self._rows(np.concatenate([contenders[:best], others[:barred]])):
            # A search may try one combination twice.
            listed.setdefault(repr(row["settings"]), row | {"rank": None if row["why"] else len(listed) + 1})
        return list(listed.values())

    def best_barred(self, why: str) -> dict[str, Any]:
        barred = (self.table["excluded"] == why).to_numpy()
        return self._rows(self.ranked[barred[self.ranked]][:1])[0]

    def _rows(self, rows: Array) -> list[dict[str, Any]]:
        own = self.table.iloc[rows].astype(object)
        return [
            {
                "settings": {name: values[name] for name in self.sweep["axes"]},
                "score": self.scores[row],
                "metrics": values,
                "why": None if self.can_win[row] else values["excluded"] or f"no {label_of(self.objective)}",
            }
            for row, values in zip(rows, own.where(own.notna(), None).to_dict("records"), strict=True)
        ]


class Landscape:
    """The objective along each setting, and over each pair. A grid is cut through its winner."""

    def __init__(self, trials: Trials, is_search: bool) -> None:
        self._trials, self._is_search = trials, is_search
        table, self._scores = trials.table, trials.scores
        steps = {name: stepped_scale(name, table[name], len(table)) for name in trials.sweep["axes"]}
        self._steps = {name: scale.places for name, scale in steps.items() if scale.cells > 1}
        self._scales = {name: setting_scale(name, table[name]) for name in self._steps}
        self._counted = (table["excluded"] != "other terms").to_numpy()
        finite = self._scores[trials.can_win & np.isfinite(self._scores)]
        self.neutral = NO_SKILL.get(trials.objective, 0)
        self.low, self.high = map(
            float, (finite.min(), finite.max()) if len(finite) else (self.neutral, np.inf)
        )
        free = [name for name in self._steps if name not in trials.sweep["fixed_terms"]]
        self.unmapped = sorted(free, key=self._effect)[:-_MAPPED_AXES] if free[_MAPPED_AXES:] else []
        self.has_cuts = False  # through the winner, in some profile
        self.profiles = [self._profile(name) for name in self._steps]
        pairs = combinations([name for name in free if name not in self.unmapped], 2)
        self.maps = [(self._scatter if is_search else self._heat_map)(*pair) for pair in pairs]

    def shade(self, score: float) -> tuple[str, float]:
        """Better or worse than no skill, and how strongly from 0 to 1. Each side has the whole range of shades."""
        better = score > self.neutral
        near, far = (
            (max(self.low, self.neutral), self.high) if better else (min(self.high, self.neutral), self.low)
        )
        strength = 1 if far == near or np.isinf(score) else np.clip((score - near) / (far - near), 0, 1)
        return "better" if better else "worse", float(strength)

    def _effect(self, name: str) -> float:
        """How much of the objective's variance a setting explains alone."""
        rows = self._trials.can_win & np.isfinite(self._scores)
        fifths = (self._steps[name][rows] * 5).astype(int)
        return float(pd.Series(self._scores[rows]).groupby(fifths).transform("mean").var(ddof=0))

    def _through_winner(self, *free: str) -> Array:
        same = np.ones(len(self._scores), bool)
        for name in self._steps.keys() - free:
            same &= self._steps[name] == self._steps[name][self._trials.winner]
        return np.flatnonzero(same)

    def _tip(self, row: int, *names: str) -> str:
        trials, why = self._trials, self._trials.table["excluded"].iloc[row]
        choice = choice_text({name: trials.table[name].iloc[row : row + 1].tolist()[0] for name in names})
        tip = f"{choice}: {label_of(trials.objective)} {score_text(self._scores[row], trials.objective)}"
        return f"{tip}, cannot win: {why}" if isinstance(why, str) else tip

    def _profile(self, name: str) -> SearchPlot:
        trials = self._trials
        shown = self._counted | (name in trials.sweep["fixed_terms"])
        upwards = objective_scale(
            label_of(trials.objective), np.where(shown, self._scores, np.nan), trials.objective
        )
        plot = SearchPlot(name, self._scales[name], upwards)
        plot.cloud(np.flatnonzero(~trials.can_win), "crosses", "m-2-2l4 4m0-4l-4 4")
        plot.cloud(np.flatnonzero(trials.can_win), "cloud", "h0")
        rows = self._through_winner(name)
        if (not self._is_search or len(self._steps) == 1) and len(rows) <= _MOST_TIPS:
            self.has_cuts = True
            rows = rows[np.argsort(plot.across.places[rows], kind="stable")]
            if not plot.across.cells:
                plot.line(rows, "held")
            for row in rows:
                kind = "dot held" if trials.can_win[row] else "dot barred"
                plot.dot(row, kind, self._tip(row, name), r=3.5 if len(rows) <= 40 else 2)
        plot.dot(trials.winner, "winner", f"The winner. {self._tip(trials.winner, name)}", r=7)
        return plot

    def _scatter(self, across: str, upwards: str) -> SearchPlot:
        trials, plot = (
            self._trials,
            SearchPlot(f"{across} and {upwards}", self._scales[across], self._scales[upwards]),
        )
        plot.cloud(np.flatnonzero(~trials.can_win & self._counted), "crosses", "m-2-2l4 4m0-4l-4 4")
        contenders = trials.ranked[: trials.can_win.sum()]
        few = len(contenders) <= _MOST_TIPS
        for row in plot.thinned(contenders, 1 if few else 12)[::-1]:
            side, strength = self.shade(self._scores[row])
            tip = self._tip(row, across, upwards) if few else ""
            plot.dot(row, f"trial {side}", tip, r=4.5, fill_opacity=round(0.15 + 0.85 * strength, 2))
        plot.dot(trials.winner, "winner", f"The winner. {self._tip(trials.winner, across, upwards)}", r=8)
        return plot

    def _heat_map(self, across: str, upwards: str) -> SearchPlot:
        trials, rows = self._trials, self._through_winner(across, upwards)
        columns, lines = (
            stepped_scale(name, trials.table[name].iloc[rows], _MOST_CELLS) for name in (across, upwards)
        )
        plot = SearchPlot(f"{across} and {upwards}", columns, lines)
        width, height = plot.x(1 / columns.cells) - plot.x(0), plot.y(0) - plot.y(1 / lines.cells)
        size = {"width": round(width, 1), "height": round(height, 1)}
        frames = []
        for (x, y), places in pd.Series(rows).groupby(list(plot.points(slice(None)))):
            own, box = (
                places.to_numpy(),
                {"x": round(x - width / 2, 1), "y": round(y - height / 2, 1), **size},
            )
            text = self._cell(plot, own, self._tip(own[0], across, upwards), box)
            if height >= 14 and width >= 6.2 * len(text) + 2:
                plot.add("text", "value", "", text, x=x, y=round(y + 4, 1))
            frames += [box] if trials.winner in own else []
        plot.add("rect", "winner", **frames[0])
        return plot

    def _cell(self, plot: SearchPlot, rows: Array, tip: str, box: Mapping[str, Any]) -> str:
        """Draws it, and returns its text."""
        trials = self._trials
        if not len(scores := self._scores[rows[trials.can_win[rows]]]):
            plot.add("rect", "cell barred", tip, **box)
            return _IN_A_CELL.get(trials.table["excluded"].iloc[rows[0]], "n/a")
        (side, strength), text = self.shade(scores.mean()), score_text(scores.mean(), trials.objective)
        tip = (
            tip
            if len(rows) == 1
            else f"The mean of {len(scores):,} trials from {tip.rpartition(': ')[0]}: {text}"
        )
        plot.add("rect", f"cell {side}", tip, **box, fill_opacity=round(0.12 + 0.53 * strength, 2))
        return f"{scores.mean():,.0f}" if trials.objective == "net_profit" else text
