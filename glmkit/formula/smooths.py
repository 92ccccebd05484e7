"""Smooth terms in a formula: s(x, by=g) becomes the term s(x):g, with a curve for each level."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from glmkit.errors import FormulaError
from glmkit.formula.expression import Call, Literal, Node, walk
from glmkit.formula.factors import Factor
from glmkit.formula.scope import Scope
from glmkit.formula.smooth_basis import wiggle_count
from glmkit.formula.terms import Expression, Formula, Term
from glmkit.formula.tokens import error_at

_OPTIONS = ("k", "bs", "by", "period")


def is_smooth(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "s"


def with_smooth_terms(formula: Formula) -> Formula:
    """Each smooth under a short name, and first in a term with its `by` variable."""
    _refuse_misplaced(formula)
    typed = {name: each for name, each in formula.factors.items() if is_smooth(each.node)}
    if not typed:
        return formula
    factors = {name: each for name, each in formula.factors.items() if name not in typed}
    split = {name: _split(expression) for name, expression in typed.items()}
    bases = {smooth.node.key: smooth for smooth, _ in split.values()}
    uses = Counter([*factors, *map(_short_name, bases.values())])
    for key, smooth in bases.items():
        if uses[_short_name(smooth)] == 1:
            bases[key] = replace(smooth, name=_short_name(smooth))
    terms: dict[str, Term] = {}
    for name, (smooth, by) in split.items():
        term = [bases[smooth.node.key]]
        if by is not None:
            term.append(next((f for f in factors.values() if f.node.key == by.node.key), by))
        factors |= {factor.name: factor for factor in term}
        terms[name] = tuple(factor.name for factor in term)
    every = (terms.get(term[0], term) if term else term for term in formula.terms)
    return replace(formula, factors=factors, terms=tuple(dict.fromkeys(every)))


def with_wiggles(factors: Mapping[str, Factor], scope: Scope) -> dict[str, Factor]:
    """Once the bases are learned, say which of their columns are penalised."""
    return {
        name: replace(factor, wiggles=wiggle_count(scope.states[node.key]))
        if is_smooth(node := factor.expression.node) and "s" not in scope.env
        else factor
        for name, factor in factors.items()
    }


def with_levels_of_curves(terms: tuple[Term, ...], factors: Mapping[str, Factor]) -> list[Term]:
    """A smooth sums to 0, but a coefficient that varies with x does not, so z joins s(x, by=z)."""
    complete = list(terms)
    for term in terms:
        if len(term) == 2 and factors[term[0]].wiggles and factors[term[1]].levels is None:
            if factors[term[1]].width > 1:
                raise FormulaError(f"by= takes one column, but {term[1]} has several.")
            if term[1:] not in complete and not _is_a_line(factors[term[1]], terms, factors):
                complete.insert(complete.index(term), term[1:])
    return complete


def _is_a_line(by: Factor, terms: tuple[Term, ...], factors: Mapping[str, Factor]) -> bool:
    """Whether the intercept and a natural smooth of this variable hold it already."""
    alone = (factors[term[0]] for term in terms if len(term) == 1)
    calls = (each.expression.node for each in alone if 0 < each.wiggles < each.width)
    key = by.expression.node.key
    return () in terms and any(isinstance(c, Call) and c.args[0].key == key for c in calls)


def _short_name(smooth: Expression) -> str:
    assert isinstance(smooth.node, Call)
    return f"s({Expression.parse(smooth.source[slice(*smooth.node.args[0].span)]).name})"


def _split(expression: Expression) -> tuple[Expression, Expression | None]:
    """The smooth without its `by`, and that variable."""
    call, source = expression.node, expression.source
    assert isinstance(call, Call)
    options = dict(call.options)
    if len(call.args) != 1:
        raise error_at(
            source,
            call.span,
            "A smooth is of one variable, and its options have names. Write s(x, k=5), "
            "s(x) + s(z), or s(x, by=z).",
        )
    if isinstance(basis := options.get("bs"), Literal) and basis.value in ("re", "fs"):
        advice = "Write a random effect as (1 | g), and a curve for each level as s(x, by=g)."
        raise error_at(source, basis.span, advice)
    for name in options.keys() - set(_OPTIONS):
        message = f"s() takes k, bs, by and period, not {name}. The data chooses its smoothness."
        raise error_at(source, options[name].span, message)
    by = options.pop("by", None)
    if by is None:
        return expression, None
    texts = [_text(source, call.args[0]), *(f"{k}={_text(source, v)}" for k, v in options.items())]
    return Expression.parse(f"s({', '.join(texts)})"), Expression.parse(_text(source, by))


def _text(source: str, node: Node) -> str:
    return source[slice(*node.span)]


def _refuse_misplaced(formula: Formula) -> None:
    alone = {term[0] for term in formula.terms if len(term) == 1}
    alone -= {name for term in formula.terms if len(term) > 1 for name in term}
    alone -= {name for each in formula.random for term in each.terms for name in term}
    groups = (factor for each in formula.random for factor in each.group)
    for expression in (formula.response, *formula.factors.values(), *formula.offsets, *groups):
        for node in filter(is_smooth, walk(expression.node)):
            if node is not expression.node or expression.name not in alone:
                raise error_at(
                    expression.source,
                    node.span,
                    "A smooth is a term of its own, so it cannot be crossed, or be inside a call "
                    "or a random term. For a curve that differs by g, write g + s(x, by=g).",
                )
