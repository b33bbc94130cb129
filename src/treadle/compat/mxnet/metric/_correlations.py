"""Metrics that are a formula in sums over the samples, such as a confusion matrix."""

import math
from collections import Counter
from typing import Any

import numpy as np

import treadle as tr
from treadle.compat._engine import ArgumentError
from treadle.compat.mxnet.metric._base import Names, Paired, alias, check_label_shapes, register

Sums = Counter[Any]


class _Pooled(Paired):
    """The "macro" average is over the scores of the batches. The "micro" one scores them all at once."""

    _name: str

    def __init__(
        self,
        name: str | None = None,
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name or self._name, output_names, label_names, average=average)

    def reset(self) -> None:
        super().reset()
        self._local: Sums = Counter()
        self._global: Sums = Counter()

    def reset_local(self) -> None:
        super().reset_local()
        self._local = Counter()

    def _sums(self, label: Any, pred: Any) -> Sums:
        raise NotImplementedError

    def _score(self, sums: Sums) -> float:
        raise NotImplementedError

    def _weight(self, sums: Sums, updates: int) -> int:
        """What `num_inst` becomes in a micro average, after so many `updates`."""
        return updates

    def update(self, labels: Any, preds: Any) -> None:
        batch: Sums = Counter()
        with tr.no_grad():
            for label, pred in self._pairs(labels, preds):
                batch.update(self._sums(label, pred))
        if self.average == "macro":
            return self._add(self._score(batch), 1)
        self._local.update(batch)
        self._global.update(batch)
        self.num_inst = self._weight(self._local, self.num_inst + 1)
        self.global_num_inst = self._weight(self._global, self.global_num_inst + 1)
        self.sum_metric = self._score(self._local) * self.num_inst
        self.global_sum_metric = self._score(self._global) * self.global_num_inst
        return None


class _Confusion(_Pooled):
    """The sums count each pair of a true and a predicted class."""

    def _sums(self, label: Any, pred: Any) -> Sums:
        classes = pred if pred.shape == label.shape else pred.argmax(axis=1)
        true, found = (tr.astype(x._tensor, tr.int32) for x in (self._like(label, classes), classes))
        return Counter(zip(true.reshape(-1).tolist(), found.reshape(-1).tolist(), strict=True))


def _matthews(sums: Sums, undefined: float) -> float:
    true: Sums = Counter()
    found: Sums = Counter()
    for (label, guess), count in sums.items():
        true[label] += count
        found[guess] += count
    total, right = sums.total(), sum(count for (label, guess), count in sums.items() if label == guess)
    spread = math.prod(total**2 - sum(x * x for x in side.values()) for side in (true, found))
    return (
        (right * total - sum(true[x] * found[x] for x in true)) / math.sqrt(spread) if spread else undefined
    )


@register
class F1(_Confusion):
    """For two classes, of which 1 is the positive."""

    _name = "f1"

    def _sums(self, label: Any, pred: Any) -> Sums:
        counts = super()._sums(label, pred)
        binary: Sums = Counter()
        if len(classes := {true for true, _ in counts}) > 2:
            raise ArgumentError(f"{self.name} is for two classes, but the labels have {len(classes)}")
        for (true, found), count in counts.items():
            binary[true == 1, found == 1] += count
        return binary

    def _weight(self, sums: Sums, updates: int) -> int:
        return sums.total()

    def _score(self, sums: Sums) -> float:
        hits = 2 * sums[True, True]
        return hits / (hits + sums[True, False] + sums[False, True]) if hits else 0.0


@register
class MCC(F1):
    """Matthews's correlation, for two classes."""

    _name = "mcc"

    def _score(self, sums: Sums) -> float:
        return _matthews(sums, 0.0)


@register
class PCC(_Confusion):
    """Matthews's correlation, for any number of classes."""

    average = "micro"

    def __init__(
        self,
        name: str = "pcc",
        output_names: Names = None,
        label_names: Names = None,
        has_global_stats: bool = True,
    ) -> None:
        Paired.__init__(self, name, output_names, label_names)
        self._has_global_stats = has_global_stats

    def _score(self, sums: Sums) -> float:
        return _matthews(sums, math.nan)


@register
@alias("pearsonr")
class PearsonCorrelation(_Pooled):
    _name = "pearsonr"
    _origin: Any = None

    def reset(self) -> None:
        super().reset()
        self._origin = None

    def update(self, labels: Any, preds: Any) -> None:
        if self.average != "macro":
            return super().update(labels, preds)
        for label, pred in self._pairs(labels, preds):  # unlike F1, it scores each pair of arrays alone
            self._origin = None
            super().update(label, pred)
        return None

    def _sums(self, label: Any, pred: Any) -> Sums:
        """Those of the products of 1, the label and the prediction. A shift keeps them from cancelling."""
        check_label_shapes(label, pred, shape=True)
        rows = tr.stack(
            [tr.astype(x._tensor, tr.float64).reshape(-1) for x in (self._like(label, pred), pred)]
        )
        if self._origin is None:
            self._origin = tr.mean(rows, 1, keepdims=True)
        rows = tr.concat([tr.ones_like(rows[:1]), rows - self._origin])
        return Counter(dict(np.ndenumerate((rows @ rows.T).numpy())))

    def _score(self, sums: Sums) -> float:
        xy, xx, yy = (sums[0, 0] * sums[a, b] - sums[0, a] * sums[0, b] for a, b in ((1, 2), (1, 1), (2, 2)))
        return float(xy / math.sqrt(xx * yy)) if xx * yy > 0 else math.nan
