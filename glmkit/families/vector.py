import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.families.base import ExponentialFamily
from glmkit.links import Link, Softmax, with_reference

SOFTMAX = Softmax()


class VectorFamily(ExponentialFamily):
    """A response with a share for each class, along the last axis. The first is the reference."""

    mean_range = (0.0, 1.0)
    default_link = SOFTMAX

    def _check_link(self, link: Link) -> None:
        if link != SOFTMAX:
            raise GlmkitError(f"The {self._title} family has only the softmax link. Omit link=.")

    def _check_pieces(self, mu: Array) -> None:
        """Vector families cannot be subclassed from four pieces, so there is nothing to catch."""

    def _modelled(self, y: Array) -> Array:
        return y

    def _bounds(self, link: Link) -> tuple[float, float]:
        return -np.inf, np.inf

    def _movable(self, link: Link, y: Array) -> Array:
        return np.asarray(y == 0)

    def _margins(self, link: Link, y: Array, change: Array) -> Array:
        """How far the observed class gains on each of the others."""
        scores = with_reference(change)
        return np.asarray(np.take_along_axis(scores, y.argmax(axis=1)[:, None], axis=1) - scores)

    def _limit(self, link: Link, linear: Array, push: Array) -> Array:
        scores = with_reference(push)
        behind = scores.max(axis=1, keepdims=True) - scores
        closed = behind > 1e-9 * np.abs(scores).max(axis=1, keepdims=True)
        return np.exp(SOFTMAX.log_probabilities(linear, closed))


def softmax_jacobian(mu: Array) -> Array:
    """∂μ_j/∂linear_a, with axes (row, j, a)."""
    identity = np.eye(mu.shape[-1])[:, 1:]
    return np.asarray(mu[..., :, None] * (identity - mu[..., None, 1:]))
