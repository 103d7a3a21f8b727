"""Training batches for the CNN, varied so that a few drives can stand for many."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from buswarden.methods.cnn.body import CODES_PER_DEVIATION
from buswarden.methods.cnn.dataset import Run, Windows
from buswarden.methods.correlation import correlations
from buswarden.methods.network.quantise import LARGEST_CODE
from buswarden.methods.sampling.attacks import touches
from buswarden.signals.infer.payloads import spread

POSITIONS = 48  # of a window's hundreds, since neighbouring ones are nearly alike
GRAFTED_SHARE = 0.5
STRETCHED_SHARE, LONGEST_STRETCH = 0.3, 2.5
MOVED_SHARE = 0.6  # the most, of the signals that are never attacked
SURVEYED_WINDOWS = 1024
BELIEVABLE_SHARE = 0.2  # of a signal's forged values lie in its clean range: it needs witnesses
WITNESS_CORRELATION = 0.95
Floats = NDArray[np.float32]


class Batches:
    """Cuts windows x positions x patches out of the runs. A patch is kernel x signals."""

    def __init__(
        self, runs: Sequence[Run], training: Windows, window: int, kernel: int, seed: int
    ) -> None:
        self.random = np.random.default_rng(seed)
        self._runs, self._kernel = runs, kernel
        self._offsets = np.cumsum([0, *(len(run.values) for run in runs)])
        codes = np.concatenate([run.values for run in runs])
        self._signals = codes.shape[1]
        patches = np.lib.stride_tricks.sliding_window_view(codes.ravel(), kernel * self._signals)
        self._patches = patches[:: self._signals]
        self._attacked = np.concatenate([touches(r.spans_us, r.time_us, r.time_us) for r in runs])
        self._positions = window - kernel + 1
        self._bystanders = self._find_bystanders(training)

    def draw(self, windows: Windows, clean: Windows) -> tuple[Floats, Floats]:
        """Inputs, and targets: each window's label, then whether each position is under attack."""
        count = len(windows.run)
        rows = self._rows(windows, self.random.random((count, 1)))
        codes = self._patches[rows].astype(np.float32)
        self._graft(codes, windows, clean.take(self.random.integers(len(clean.run), size=count)))
        self._stretch(codes, windows.attack < 0)
        self._move_bystanders(codes)
        codes.clip(-LARGEST_CODE, LARGEST_CODE, out=codes)
        targets = np.c_[windows.labels, self._attacked[rows + self._kernel - 1]]
        return codes * np.float32(1 / CODES_PER_DEVIATION), targets.astype(np.float32)

    def _find_bystanders(self, training: Windows) -> NDArray[np.bool_]:
        """The signals that are neither attacked nor needed to expose a believable forgery."""
        some = training.take(spread(len(training.run), SURVEYED_WINDOWS))
        rows = self._rows(some, 0.5)
        codes = self._patches[rows][..., : self._signals]
        clean = codes[some.attack < 0].reshape(-1, self._signals)
        believable = (codes >= clean.min(axis=0)) & (codes <= clean.max(axis=0))
        related = np.abs(correlations(clean.astype(np.float64))) >= WITNESS_CORRELATION
        needed, votes = np.zeros(self._signals, bool), np.zeros((2, self._signals))
        for row in np.flatnonzero(some.attack >= 0):
            attack = self._runs[some.run[row]].attacks[some.attack[row]]
            columns = list(attack.columns or range(self._signals))
            needed[columns] = True
            during = believable[row][self._attacked[rows[row]]][:, columns].all(axis=1)
            votes[:, columns] += [[during.sum()], [len(during)]]
        witnesses = related[votes[0] > BELIEVABLE_SHARE * votes[1]].any(axis=0)
        return np.asarray(~(needed | witnesses))

    def _rows(self, windows: Windows, shifts: Any) -> NDArray[np.intp]:
        count = min(POSITIONS, self._positions)
        positions = ((np.arange(count) + shifts) * self._positions / count).astype(np.intp)
        return np.asarray((self._offsets[windows.run] + windows.first)[:, None] + positions)

    def _graft(self, codes: Floats, windows: Windows, hosts: Windows) -> None:
        """Put attacked signals among other, clean windows' signals.

        Otherwise whatever the vehicle was doing during its few attacks would give the label away.
        """
        lucky = self.random.random(len(codes)) < GRAFTED_SHARE
        chosen = np.flatnonzero((windows.attack >= 0) & lucky)
        attacked = self._attacked[self._rows(windows, 0.5)]
        for row, host in zip(
            chosen, self._patches[self._rows(hosts.take(chosen), 0.5)], strict=True
        ):
            if columns := self._runs[windows.run[row]].attacks[windows.attack[row]].columns:
                others = np.ones((self._kernel, self._signals), bool)
                others[:, list(columns)] = False
                np.copyto(codes[row], host, where=np.outer(attacked[row], others))

    def _stretch(self, codes: Floats, clean: NDArray[np.bool_]) -> None:
        """Scale clean windows about the mean: a faster drive is normal, if its signals agree."""
        chosen = np.flatnonzero(clean & (self.random.random(len(codes)) < STRETCHED_SHARE))
        factors = self.random.uniform(-LONGEST_STRETCH, LONGEST_STRETCH, (len(chosen), 1, 1))
        codes[chosen] *= factors.astype(np.float32)

    def _move_bystanders(self, codes: Floats) -> None:
        """Offset some signals that no attack touches: a new value there is no attack either."""
        shares = MOVED_SHARE * self.random.random((len(codes), 1)) ** 2
        moved = (self.random.random((len(codes), self._signals)) < shares) & self._bystanders
        moves = (self.random.normal(0, LARGEST_CODE, moved.shape) * moved).astype(np.float32)
        codes += np.tile(moves, self._kernel)[:, None]
