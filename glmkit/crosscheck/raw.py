"""The reference's matrices, response, offsets and weights, built afresh from the raw rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from glmkit._util.arrays import Array
from glmkit.crosscheck.curves import curve_columns, roughness
from glmkit.crosscheck.dummies import independent_dummies, outside_extreme_levels
from glmkit.crosscheck.translate import Translator, Untranslatable
from glmkit.data.columns import Columns, Labels
from glmkit.formula.coding import reference_position
from glmkit.formula.design import Curve, Design
from glmkit.formula.evaluation import AS_FACTOR
from glmkit.formula.expression import Call, Name
from glmkit.formula.factors import Factor, find_level
from glmkit.formula.groups import Groups
from glmkit.formula.terms import Expression
from glmkit.linalg.rows import MAIN
from glmkit.model.roles import CLUSTERS
from glmkit.model.state import FitState


class RandomColumns(NamedTuple):
    """A run of correlated random effects: each row's level, and its columns."""

    codes: Array
    values: Array


class Wiggles(NamedTuple):
    """A curve's penalised columns of the main matrix. Times `root`, their penalty is a ridge."""

    columns: Array
    root: Array


@dataclass(frozen=True)
class RawRows:
    """What is absent is filled with its neutral value."""

    #: Shares of the trials; a column for each class, if there are classes.
    y: Array
    #: By part, without the aliased columns.
    matrices: dict[str, Array]
    offsets: dict[str, Array]
    weights: Array
    #: Or a survey's weights, with a mean of 1.
    frequencies: Array
    trials: Array
    #: The codes of each way of clustering.
    clusters: Sequence[Array]
    #: "patsy", or "glmkit" if patsy could not build the matrices.
    design: str
    #: The calls that patsy lacks, whose columns it was handed.
    handed: list[str]
    random: Sequence[RandomColumns] = ()
    wiggles: Sequence[Wiggles] = ()
    #: The codes of each absorbed factor, and how many of the main matrix's last columns are theirs.
    absorbed: Sequence[Array] = ()
    dummies: int = 0

    @property
    def free_columns(self) -> Array:
        """Those of the main matrix that are under no penalty."""
        penalized = [at for curve in self.wiggles for at in curve.columns]
        return np.setdiff1d(np.arange(self.matrices[MAIN].shape[1]), penalized)

    def to_columns(self, free: Array, deviations: Sequence[float]) -> Array:
        """From free parameters and then wiggles of variance 1, to the main coefficients."""
        change = np.zeros((self.matrices[MAIN].shape[1],) * 2)
        change[self.free_columns, : (start := len(free))] = free
        for (columns, root), deviation in zip(self.wiggles, deviations, strict=True):
            change[columns, start : (start := start + len(root))] = deviation * root
        return change

    def effective_df(self, inverse: Array) -> list[float]:
        """Of each curve's wiggles, from the inverse information of those parameters."""
        edges = np.cumsum([len(self.free_columns), *(len(each.root) for each in self.wiggles)])
        return [float(own.sum()) for own in np.split(1 - inverse.diagonal(), edges)[1:-1]]


class _Named(patsy.EvalFactor):  # type: ignore[misc]
    """Our text, under the name that the user's factor has."""

    def __init__(self, code: str, name: str) -> None:
        super().__init__(code)
        self.label = name

    def name(self) -> str:
        return self.label


def raw_rows(fit: FitState) -> RawRows:
    """The fit's rows must be in memory."""
    spec = fit.model.spec
    (columns,) = fit.rows().source.columns(spec.columns).sum(lambda block: [block])
    columns = columns.take(~columns.gaps(set(spec.columns) - spec.tolerated))
    builder = _Builder(fit, columns)
    roles = ("weights", "freq_weights", "sampling_weights", "trials")
    sizes = [builder.role(role, 1.0) for role in roles]
    if spec.response.columns and fit.model.mean_model.takes_trials:
        sizes.append(builder.numbers(spec.response.expression).sum(axis=1))
    columns = columns.take(np.prod(np.sign(sizes), axis=0) > 0)
    builder = _Builder(fit, columns, _Builder(fit, columns).role("sampling_weights", 1.0).mean())
    if spec.absorbed:
        return builder.without_extreme_levels().with_dummies()
    random = list(builder.random())
    return replace(builder.rows(), random=random, wiggles=list(builder.wiggles()))


@dataclass
class _Builder:
    fit: FitState
    columns: Columns
    mean_sampling_weight: float = 1.0
    handed: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.spec = self.fit.model.spec
        self.translator = Translator(self.spec.scope, self.columns)

    def rows(self) -> RawRows:
        spec, model, design = self.spec, self.fit.model, "patsy"
        try:
            frames = {part: self._matrix(each) for part, each in spec.designs.items()}
        except (patsy.PatsyError, RecursionError, NotImplementedError):
            ours = spec.matrices(self.columns)[0]
            design, frames = "glmkit", {}
            for part, each in spec.designs.items():
                frames[part] = pd.DataFrame(
                    each.basis.to_sparse(ours[part]).toarray(), columns=each.names
                )
        matrices = {}
        for part, frame in frames.items():
            names = spec.designs[part].names
            matrices[part] = frame[
                [names[at] for at in model.stack.bases[part].own_columns]
            ].to_numpy()
        zeros = np.zeros(len(self.columns))
        offsets = {
            p: sum((self.numbers(o)[:, 0] for o in d.offsets), zeros)
            for p, d in spec.designs.items()
        }
        offsets[MAIN] = (
            offsets[MAIN] + self.role("offset", 0.0) + np.log(self.role("exposure", 1.0))
        )
        y, trials, weights = self._response()
        ways = (Expression.column(spec.roles[role]) for role in CLUSTERS if role in spec.roles)
        clusters = [pd.factorize(self._key(way))[0] for way in ways]
        sampled = self.role("sampling_weights", 1.0) / self.mean_sampling_weight
        frequencies = self.role("freq_weights", 1.0) * sampled
        handed = list(dict.fromkeys(self.handed))
        return RawRows(y, matrices, offsets, weights, frequencies, trials, clusters, design, handed)

    def without_extreme_levels(self) -> "_Builder":
        """An absorbed level with only zeros, say, has an infinite effect and no information."""
        model, y = self.fit.model, self._response()[0]
        ends = np.array(model.family.mean_range, dtype=float)
        extremes = [y == end for end in ends[np.isinf(model.link(ends))]]
        kept = outside_extreme_levels(list(map(self._codes, self.spec.absorbed)), extremes)
        return replace(self, columns=self.columns.take(kept))

    def with_dummies(self) -> RawRows:
        """They take the intercept's place."""
        rows, factors = self.rows(), list(map(self._codes, self.spec.absorbed))
        dummies = independent_dummies(factors)
        matrix = np.hstack([rows.matrices[MAIN][:, 1:], dummies])
        return replace(rows, matrices={MAIN: matrix}, absorbed=factors, dummies=dummies.shape[1])

    def _codes(self, groups: Groups) -> Array:
        keys = pd.DataFrame(dict(enumerate(map(self._key, groups.expressions))))
        return np.asarray(keys.groupby(list(keys)).ngroup())

    def random(self) -> Iterator[RandomColumns]:
        for grouping in self.spec.groupings:
            codes = self._codes(grouping.groups)
            frames = (self._matrix(each)[list(each.names)] for each, _ in grouping.terms)
            values = np.hstack(list(frames))
            yield from (RandomColumns(codes, values[:, block]) for block in grouping.blocks)

    def _key(self, group: Expression) -> Array:
        if isinstance(group.node, Name):
            values = self.columns.as_written(group.node.name)
        else:
            values = self.spec.scope.evaluate(group, self.columns)
        return values.codes if isinstance(values, Labels) else values

    def wiggles(self) -> Iterator[Wiggles]:
        own = self.fit.model.stack.bases[MAIN].own_columns
        for curve in self.spec.design.curves:
            count = len(curve.wiggles)
            penalty = roughness(self.spec.scope.states[self._call(curve).key])[-count:, -count:]
            root = np.linalg.inv(np.linalg.cholesky(penalty)).T
            yield Wiggles(pd.Index(own).get_indexer(curve.wiggles), root)

    def _call(self, curve: Curve) -> Call:
        node = self.spec.design.factors[curve.term[0]].expression.node
        assert isinstance(node, Call)
        return node

    def _curve(self, curve: Curve) -> pd.DataFrame:
        design, call = self.spec.design, self._call(curve)
        smooth, *by = (design.factors[name] for name in curve.term)
        x = self.numbers(Expression.parse(smooth.expression.source[slice(*call.args[0].span)]))
        columns = curve_columns(x[:, 0], self.spec.scope.states[call.key])
        for factor in by:
            if factor.levels is None:
                columns = columns * self.numbers(factor.expression)
            else:
                indicators = self._alone(self._categorical(replace(factor, contrast=None)))
                columns = columns * indicators[:, [factor.levels.index(curve.level)]]
        return pd.DataFrame(columns, columns=[design.names[at] for at in curve.columns])

    def role(self, role: str, neutral: float) -> Array:
        if role not in self.spec.roles:
            return np.full(len(self.columns), neutral)
        return np.asarray(self.columns[self.spec.roles[role]], dtype=float)

    def numbers(self, expression: Expression) -> Array:
        """An expression's columns."""
        return self._alone(self._numeric(expression))

    def _alone(self, code: str) -> Array:
        model = patsy.ModelDesc([], [patsy.Term([patsy.EvalFactor(code)])])
        return np.asarray(patsy.dmatrix(model, self.translator.data, _namespace(), "raise"))

    def _response(self) -> tuple[Array, Array, Array]:
        """y, the trials and the weights."""
        response, event = self.spec.response, self.fit.options.event
        trials, weights = self.role("trials", 1.0), self.role("weights", 1.0)
        if response.labels is not None:
            y = self._alone(self._categorical(Factor(response.expression, response.labels)))
            if not response.is_vector:
                label = (
                    response.labels[1] if event is None else find_level(event, response.labels, "")
                )
                y = y[:, response.labels.index(label)] / trials
            return y, trials, weights
        y = self.numbers(response.expression)
        if response.columns and self.fit.model.mean_model.takes_trials:
            trials = y.sum(axis=1)
        if response.weighted_shares:
            return y[:, 0], weights, trials
        return y / trials[:, None] if response.is_vector else y[:, 0] / trials, trials, weights

    def _matrix(self, design: Design) -> pd.DataFrame:
        curves = list(map(self._curve, design.curves))
        design = design.with_terms([term for term in design.terms if not design.is_smooth(term)])
        factors = {
            name: _Named(
                self._numeric(f.expression) if f.levels is None else self._categorical(f), name
            )
            for name, f in design.factors.items()
        }
        terms = {term: patsy.Term([factors[name] for name in term]) for term in design.terms}
        frames = [self._columns([terms[term] for term in terms if term not in design.penalized])]
        # On its own and with no intercept, a term gets a column for every level.
        alone = [term for term in terms if term in design.penalized]
        numeric = [t for t in alone if all(design.factors[name].levels is None for name in t)]
        frames.append(self._columns([terms[term] for term in numeric]))
        frames += [self._columns([terms[term]]) for term in alone if term not in set(numeric)]
        frame = pd.concat([*frames, *curves], axis=1)
        if design.penalized and not set(design.names) <= set(frame):
            raise NotImplementedError  # patsy has no way to keep a penalised factor's contrasts
        return frame

    def _columns(self, terms: list[Any]) -> pd.DataFrame:
        if not terms:
            return pd.DataFrame(index=range(len(self.columns)))
        # A left side gives patsy the number of rows even if the right is an intercept alone.
        left = patsy.Term([patsy.EvalFactor(self.translator.name(np.zeros(len(self.columns))))])
        model = patsy.ModelDesc([left], terms)
        matrix = patsy.dmatrices(model, self.translator.data, _namespace(), "raise")[1]
        return pd.DataFrame(np.asarray(matrix), columns=matrix.design_info.column_names)

    def _numeric(self, expression: Expression) -> str:
        try:
            return f"np.multiply({self.translator.text(expression.node)}, 1.0)"
        except Untranslatable as lack:
            self.handed.append(str(lack))
            values = self.spec.scope.evaluate(expression, self.columns)
            return self.translator.name(np.asarray(values, dtype=float))

    def _categorical(self, factor: Factor) -> str:
        """The levels keep the fit's order, which only names the coefficients."""
        name, node = self.translator.name, factor.expression.node
        assert factor.levels is not None
        while (
            isinstance(node, Call)
            and _only_marks_a_factor(node)
            and node.function not in self.spec.scope.env
        ):
            node = node.args[0]
        try:
            values = (
                name(self.columns.as_written(node.name))
                if isinstance(node, Name)
                else self.translator.text(node)
            )
        except Untranslatable as lack:
            self.handed.append(str(lack))
            values = name(self.spec.scope.labels(factor.expression, self.columns))
        return f"C({values}, {name(_contrast(factor))}, levels={name(list(factor.levels))})"


def _only_marks_a_factor(node: Call) -> bool:
    has_labels = "labels" in dict(node.options) or (
        node.function == "factor" and len(node.args) > 2
    )
    return node.function in AS_FACTOR and bool(node.args) and not has_labels


def _contrast(factor: Factor) -> Any:
    assert factor.levels is not None
    if (reference := reference_position(factor)) is not None:
        return patsy.Treatment(factor.levels[reference])
    assert factor.contrast is not None
    kind, argument = factor.contrast["kind"], factor.contrast["argument"]
    if kind == "matrix":
        return argument
    make = {"Sum": patsy.Sum, "Helmert": patsy.Helmert, "Poly": patsy.Poly, "Diff": patsy.Diff}[
        kind
    ]
    return make() if argument is None else make(argument)


def _namespace() -> Any:
    return patsy.EvalEnvironment([{"np": np}])
