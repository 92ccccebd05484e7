"""Sums over the number of claims, which the Tweedie family's density and distribution need."""

from collections.abc import Callable, Iterator

import numpy as np

from glmkit._util.arrays import Array
from glmkit._util.calculus import log_gamma_tail

# Up to this many claims, a function of their number is looked up instead of computed.
_LONGEST_TABLE = 2**16


def counts_around(centre: Array, spread: Array) -> Iterator[tuple[Array, Array]]:
    """The claim counts that matter to a bell-shaped sum, and how many each stands for.

    A wide bell is smooth, so every k-th term times k is its sum to rounding error.
    """
    stride = np.maximum(np.floor(spread / 2), 1)
    first = np.maximum(np.floor(centre - 9 * spread - 2), 1)
    steps = (centre + 9 * spread + 10 - first) / stride
    for step in range(int(np.max(steps, initial=0, where=np.isfinite(steps))) + 1):
        yield first + step * stride, stride


class ClaimSeries:
    """Σ zʲ / (j!·Γ(jα)) over the number j of claims behind a positive amount y.

    It is scaled to be y times the density of y where that is also the mean. A small φ means
    millions of claims, and Stirling's series then keeps the digits that log Γ would lose.
    """

    def __init__(self, y: Array, dispersion: float | Array, power: float) -> None:
        self.shape = (2 - power) / (power - 1)
        self.log_scaled = np.log(y / (dispersion * (power - 1)))
        self._centre = y ** (2 - power) / (dispersion * (2 - power))
        self._spread = np.sqrt(self._centre * (power - 1))
        constant = np.log(2 * np.pi / np.sqrt(self.shape))
        self._stirling = self.of_claims(
            lambda j: constant + log_gamma_tail(j) + log_gamma_tail(j * self.shape)
        )
        below = np.maximum(np.floor(self._centre), 1)
        #: The likeliest number of claims, near enough.
        self.mode = below + (self._log_term(below + 1) > self._log_term(below))
        self.log_peak = self._log_term(self.mode)

    def of_claims(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """The same function, as a table if that is the quicker."""
        most = np.max(self._centre + 40 * self._spread, initial=0) + 100
        if not most < min(_LONGEST_TABLE, 10 * self._centre.size):
            return function
        table = function(np.maximum(np.arange(int(most)), 1))
        return lambda claims: table.take(claims.astype(np.intp), mode="clip")

    def terms(self) -> Iterator[tuple[Array, Array]]:
        """Each number of claims, with its term over the one at the mode."""
        for claims, stride in counts_around(self._centre, self._spread):
            yield claims, stride * np.exp(self._log_term(claims) - self.log_peak)

    def log_sum(self) -> Array:
        return np.asarray(self.log_peak + np.log(sum(term for _, term in self.terms())))

    def _log_term(self, claims: Array) -> Array:
        excess = claims - self._centre
        half_deviance = claims * np.log1p(excess / self._centre) - excess
        return np.asarray(-(1 + self.shape) * half_deviance - self._stirling(claims))
