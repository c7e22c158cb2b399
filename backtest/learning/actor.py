"""A strategy whose network sees its own account, and learns by imitating the teacher."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from backtest.broker.ledger import Ledger
from backtest.data.clock import bar_length, micros
from backtest.engine.metrics import measure
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.learning.account_features import account_features
from backtest.learning.closed_loop import Player, Statement, Stepper, idle_statements, trade_in_steps
from backtest.learning.features import average_true_range, indicator_features
from backtest.learning.labels import Labels, too_short
from backtest.learning.order_rule import OrderRule, probabilities, tune_rule
from backtest.learning.strategy import Lesson, NeuralStrategy, evenly_spaced, in_batches
from backtest.learning.teacher import imitation_loss, teacher_labels
from backtest.learning.trainer import Schedule, train
from backtest.learning.windows import infer, whole_runs

_SEQUENCES_A_BATCH = 8
_SEQUENCES_A_SCAN = 64


class _Reading(NamedTuple):
    """All that `act` needs of the market, for each decision."""

    latents: Array  # each ends in the ATR, in points
    bars: Array
    resets: Array


class _Episodes(NamedTuple):
    rows: Array  # [sequences, bars]
    statements: Tensor  # what the policy's own account read at each


class ActorStrategy(NeuralStrategy):
    """`network` returns a module with `encode`, `scan`, `act`, `scan_size` and `act_size`, as `DuetNet` has.

    `lots` is the largest position. The first phase trains on single bars, and the second on sequences.
    """

    window: int = 120
    horizon: int = 24  # bars that the teacher looks ahead
    epochs: int = 4
    epoch_size: int = 32_000
    validation_size: int = 6_000
    batch_size: int = 128
    learning_rate: float = 3e-4
    sequence: int = 60  # bars after which the memories are cleared
    sequence_epochs: int = 4
    sequence_epoch_size: int = 12_000
    max_points: float | None = None  # the farthest stop or target; 100 times the usual ATR unless given
    rule: Literal["tuned", "literal"] = "tuned"

    _POSITIVE = (
        *NeuralStrategy._POSITIVE,
        "sequence",
        "sequence_epochs",
        "sequence_epoch_size",
        "max_points",
    )
    _network: Any

    def features(self, bars: pd.DataFrame) -> Any:
        return indicator_features(bars)

    def labels(self, bars: pd.DataFrame) -> Labels:
        return teacher_labels(bars, self.horizon, self._point, self._rule.max_points)

    def act(self, outputs: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        """The decision is followed by the action that led to it."""
        seen = account_features(account, self.lots, self._money_unit)
        logits, state = self._network.act(outputs[None, None, :-1], seen[None, None], state[None])
        action = probabilities(logits[0, 0])
        return torch.cat([self._rule(action, outputs[-1], account), action]), state[0]

    def _stage_constants(self, stage: Stage, symbol: str) -> None:
        bars, terms = stage.bars[symbol], stage.instruments[symbol]
        if len(bars) < 2 * self.window:
            raise too_short(len(bars))
        atr = max(float(np.nanmedian(average_true_range(bars))), terms.point)
        self._point, self._bar_length = terms.point, bar_length(micros(bars.index))
        self._money_unit = 10 * atr * self.lots * stage.lot_value(symbol) / stage.terms.account.deposit
        max_points = self.max_points or round(100 * atr / terms.point)
        self._rule = OrderRule(self.lots, max_points, terms.min_lots, terms.stops_level)

    def _forward(self, network: Any, windows: Tensor) -> Tensor:
        return network.encode(windows)

    def _lean(self, outputs: Tensor) -> Array:
        return probabilities(outputs)[:, 0].numpy()

    def _player(self, stage: Stage, symbol: str, runtime: Runtime) -> Player:
        self._rule = OrderRule(**self._card.learned["rule"])
        reading = self._read(stage, symbol, *self._outputs(stage, symbol, runtime))
        return Player(self._stepper(reading), stage.symbols.index(symbol), *reading)

    def _read(self, stage: Stage, symbol: str, rows: Array, encoded: Tensor) -> _Reading:
        """Memories are cleared by the clock, so that a decision does not depend on where a test starts."""
        blocks = micros(stage.bars[symbol].index)[rows] // (self.sequence * self._bar_length)
        resets = np.diff(blocks, prepend=blocks[0] - 1) > 0
        return _Reading(
            self._scan(stage, symbol, rows, encoded, resets), stage.fill_bars(symbol, rows), resets
        )

    def _scan(self, stage: Stage, symbol: str, rows: Array, encoded: Tensor, resets: Array) -> Array:
        lengths = np.diff(np.flatnonzero(resets), append=len(rows))
        padded = nn.utils.rnn.pad_sequence(list(encoded.split(lengths.tolist())), batch_first=True)
        with torch.no_grad():
            scanned = [
                self._network.scan(part, part.new_zeros(len(part), self._network.scan_size))[0]
                for part in padded.to(self._device).split(_SEQUENCES_A_SCAN)
            ]
        latents = torch.cat(scanned).cpu().numpy()[np.arange(padded.shape[1]) < lengths[:, None]]
        return np.column_stack([latents, average_true_range(stage.bars[symbol])[rows] / self._point])

    def _stepper(self, reading: _Reading, recorded: bool = True) -> Stepper:
        self._network.cpu()  # the recording keeps its own copy of the weights
        stepper = Stepper(self.act, reading.latents.shape[1], self._network.act_size, recorded)
        if stepper.tape:
            self._network.to(self._device)
        return stepper

    def _learn(self, lesson: Lesson) -> dict[str, Any]:
        labels = torch.tensor(lesson.labels, dtype=torch.float32, device=self._device)

        def loss(episodes: _Episodes) -> Tensor:
            network, account = self._network, Statement.of(episodes.statements.to(self._device))
            count = len(episodes.rows)
            latents = network.encode(lesson.windows[episodes.rows.ravel()]).unflatten(0, episodes.rows.shape)
            latents, _ = network.scan(latents, latents.new_zeros(count, network.scan_size))
            seen = account_features(account, self.lots, self._money_unit)
            logits, _ = network.act(latents, seen, latents.new_zeros(count, network.act_size))
            return imitation_loss(logits, labels[episodes.rows], account, self._rule.max_points)

        starts = [
            self._sequence_starts(rows, lesson) for rows in (lesson.split.train, lesson.split.validation)
        ]
        idle = torch.from_numpy(idle_statements(lesson.stage, lesson.symbol, np.arange(len(labels))))
        schedule = Schedule("Single states", self.epochs, self.learning_rate, self.patience)
        history = self._fit_rows(
            lambda rows: loss(_Episodes(rows[:, None], idle[rows, None])), lesson, schedule
        )
        if self.rule == "tuned":
            self._rule = self._rule.steadied()
        history += self._fit_sequences(loss, lesson, *starts)
        return {"history": history, **self._validate(lesson)}

    def _sequence_starts(self, rows: Array, lesson: Lesson) -> Array:
        allowed = np.zeros(len(lesson.labels), bool)
        allowed[rows] = True
        if not len(ends := np.flatnonzero(whole_runs(allowed, self.sequence))):
            raise too_short(len(allowed))
        return ends - self.sequence + 1

    def _fit_sequences(
        self, loss: Callable[[_Episodes], Tensor], lesson: Lesson, starts: Array, held_out: Array
    ) -> list[dict[str, Any]]:
        def some(size: int, among: Array) -> int:
            return max(1, min(size, len(among)) // self.sequence)

        def draw_epoch() -> list[_Episodes]:
            return self._roll_out(
                lesson, lesson.random.choice(starts, some(self.sequence_epoch_size, starts))
            )

        validation = self._roll_out(lesson, evenly_spaced(held_out, some(self.validation_size, held_out)))
        # Neighbouring bars are nearly one sample, so these gradients are noisier than the first phase's.
        schedule = Schedule("Sequences", self.sequence_epochs, self.learning_rate / 3, self.patience)
        return train(self._network, loss, draw_epoch, validation, schedule, lesson.progress)

    def _roll_out(self, lesson: Lesson, starts: Array) -> list[_Episodes]:
        """Let the present policy trade a new account through each sequence.

        The teacher's account would give the label away: its position was chosen from later bars.
        """
        stage, symbol = lesson.stage, lesson.symbol
        rows = starts[:, None] + np.arange(self.sequence)
        flat, resets = rows.ravel(), np.arange(rows.size) % self.sequence == 0
        encoded = infer(self._network.encode, lesson.windows, flat, Progress())
        reading = _Reading(
            self._scan(stage, symbol, flat, encoded, resets), stage.fill_bars(symbol, flat), resets
        )
        stepper, statements = self._stepper(reading), []
        for parts in zip(*(np.split(part, len(starts)) for part in reading), strict=True):
            player = Player(stepper, stage.symbols.index(symbol), *parts)
            self._play(stage, player)
            statements.append(player.steps.statements)
        self._network.to(self._device)
        stacked = torch.from_numpy(np.stack(statements))
        return [
            _Episodes(rows[some], stacked[some])
            for some in in_batches(np.arange(len(rows)), _SEQUENCES_A_BATCH)
        ]

    def _play(self, stage: Stage, player: Player) -> Ledger:
        bars = player.steps.bars
        return trade_in_steps(stage, [player], bars[0] - 1, min(bars[-1] + 1, len(stage.market.time)))

    def _validate(self, lesson: Lesson) -> dict[str, Any]:
        """Trade the held-out bars, which is where the order rule is chosen."""
        stage, symbol, rows = lesson.stage, lesson.symbol, lesson.split.validation
        reading = self._read(
            stage, symbol, rows, infer(self._network.encode, lesson.windows, rows, lesson.progress)
        )

        def attempt(rule: OrderRule) -> tuple[dict[str, Any], Array]:
            self._rule = rule
            player = Player(self._stepper(reading), stage.symbols.index(symbol), *reading)
            return measure(self._play(stage, player), stage), player.steps.decisions[:, 3:]

        if self.rule == "tuned":
            rule, metrics, tried = tune_rule(self._rule, attempt, lesson.progress)
        else:
            rule, metrics, tried = self._rule, attempt(self._rule)[0], 1
        first, last = (time.isoformat() for time in stage.bars[symbol].index[rows[[0, -1]]])
        return {
            "rule": asdict(rule),
            "validation": {"first_bar": first, "last_bar": last, "rules_tried": tried, **metrics},
        }
