"""Every name that glmkit takes from patsy though patsy does not export it.

patsy may change these in any release, so pyproject.toml allows only the releases that are tested.
"""

from patsy.redundancy import pick_contrasts_for_term
from patsy.tokens import pretty_untokenize

__all__ = ["pick_contrasts_for_term", "pretty_untokenize"]
