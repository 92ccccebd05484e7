"""`glmkit predict`."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import pandas as pd

import glmkit as gk
from glmkit._util import progress
from glmkit.cli import inputs, scored
from glmkit.cli.console import echo
from glmkit.cli.new_groups import NewGroups
from glmkit.data import dates, layout
from glmkit.data.cells import Sheet, is_numeric
from glmkit.data.columns import Labels, Level
from glmkit.data.files import File
from glmkit.data.frames import as_source
from glmkit.data.numerals import Spelling
from glmkit.data.sources import MemorySource
from glmkit.data.tidy import Survey
from glmkit.errors import DataError, GlmkitError
from glmkit.formula.factors import known_levels
from glmkit.model.predict import Query, whose_effects
from glmkit.results.base import state_of
from glmkit.results.halfspace import Halfspace

ROWS_AT_ONCE = 100_000
_ROLES = ("exposure", "offset", "trials", "weights")
#: Some rows as the data has them, and their predictions.
Pieces = Iterator[tuple[pd.DataFrame, pd.DataFrame]]


@click.command()
@click.argument("model")
@click.argument("data")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="A .csv, .tsv or .parquet file. Default: CSV on standard output.",
)
@click.option(
    "--scale",
    type=click.Choice(["response", "link"]),
    default="response",
    help="The mean, or the linear predictor.",
)
@click.option(
    "--interval",
    type=click.Choice(["confidence", "prediction"]),
    help="Add lower and upper limits.",
)
@click.option("--alpha", type=float, default=0.05, help="0.05 gives 95% intervals.")
@click.option(
    "--unseen",
    type=click.Choice(["error", "reference", "nan"]),
    default="error",
    help="What to do with a new level. One of a random effect gets 0, by default with a warning. "
    "For an absorbed factor, the reference is the average effect.",
)
@click.option(
    "--random/--no-random",
    default=True,
    help="Add each group's own random effects. Default: on.",
)
@click.option(
    "--column",
    default="prediction",
    help="The name of the new column, or the start of their names.",
)
@click.option("--exposure", metavar="COLUMN", help="The new rows' exposure, or one number for all.")
@click.option("--offset", metavar="COLUMN", help="Their offset, or one number for all.")
@click.option("--trials", metavar="COLUMN", help="Their trials, for a prediction interval.")
@click.option("--weights", metavar="COLUMN", help="Their weights, for a prediction interval.")
@inputs.file_options
def predict(model: str, data: str, output: str | None, column: str, **options: Any) -> None:
    """Add the predictions of a saved MODEL to the rows of DATA.

    DATA is read as 'glmkit fit' reads it, and '-' is standard input. A large file is scored
    piece by piece. Its rows keep their order and their columns.

    \b
    glmkit predict model.json policies.csv -o priced.csv --interval confidence
    """
    reading, fit = inputs.take_file_options(options), gk.load(model)
    options = _options_for(fit, options)
    needs = _needs(fit, options)
    new_groups = NewGroups(state_of(fit).model.spec)

    def score(rows: MemorySource) -> pd.DataFrame:
        added = _score(fit, options, column, rows)
        if options.get("random") and options["unseen"] == "error":
            new_groups.count(rows, added)
        return added

    if inputs.is_bundled(data):
        pieces = _frame_pieces(gk.datasets.load(data), needs, score)
    elif inputs.is_pattern(data) or File(Path(data).expanduser()).is_parquet:
        pieces = _parquet_pieces(data, reading, needs, score)
    else:
        pieces = _file_pieces(inputs.resolve(data, reading), needs, score)
    with new_groups.in_total():
        scored.write(_joined(pieces), output)
    if state_of(fit).model.random is not None:
        query = Query(interval=options["interval"], random=options["random"])
        echo(f"Predictions are {whose_effects(query)}.", err=True)


def _options_for(fit: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Those that this kind of model's `predict` takes."""
    roles = {role: value for role in _ROLES if (value := options.pop(role)) is not None}
    for role in roles:
        if not isinstance(fit, gk.Fit):
            raise GlmkitError(f"--{role} applies only to a GLM.")
        if role in ("trials", "weights") and options["interval"] != "prediction":
            raise GlmkitError(f"--{role} goes with --interval prediction.")
    if state_of(fit).model.random is None and not options.pop("random"):
        raise GlmkitError("--no-random applies only to a model with random effects, as (1 | g).")
    if isinstance(fit, Halfspace):
        if options["interval"]:
            raise GlmkitError("A halfspace has no standard errors, and so no --interval.")
        return {key: options[key] for key in ("scale", "unseen")}
    if not isinstance(fit, gk.Fit):
        del options["scale"]
    return options | roles


class _Needs(NamedTuple):
    columns: list[str]
    levels: dict[str, set[Level]]


def _needs(fit: Any, options: dict[str, Any]) -> _Needs:
    """What a prediction reads. The response and the clusters are no part of it."""
    spec = state_of(fit).model.spec
    roles = _ROLES if options.get("interval") == "prediction" else _ROLES[:2]
    named = [options.get(role) or spec.roles.get(role) for role in roles]
    columns = list(dict.fromkeys([*spec.variables, *spec.offset_variables]))
    levels = known_levels(spec.factors.values())
    if options.get("random") or spec.absorbed:
        columns += [name for name in spec.group_variables if name not in columns]
        for groups in spec.every_group:
            for name, known in groups.text_levels().items():
                levels.setdefault(name, set()).update(known)
    return _Needs([*columns, *filter(None, named)], levels)


def _score(fit: Any, options: dict[str, Any], name: str, data: MemorySource) -> pd.DataFrame:
    given = dict(options)
    for role in set(_ROLES).intersection(given):
        if given[role] not in data.names:
            try:
                given[role] = float(given[role])
            except ValueError:
                data.require([given[role]], f"--{role} names")
    return _named(fit.predict(data, **given), name, bool(given.get("interval")))


def _frame_pieces(frame: pd.DataFrame, needs: _Needs, score: Callable[..., Any]) -> Pieces:
    yield frame, score(as_source(frame, needs.columns))


def _file_pieces(file: File, needs: _Needs, score: Callable[..., Any]) -> Pieces:
    """A first pass settles how the file is written, so that each piece can be scored alone."""
    with file.opened(needs.columns) as cells:
        if isinstance(cells, pd.DataFrame):
            yield from _frame_pieces(cells, needs, score)
            return
        survey = file.survey(cells, needs.columns, needs.levels, keep=False)
        # A stray word makes all its column text. Only the piece that has it can name it.
        strays = survey.strays()
        for _, rows in _explained(file, _sources(survey)) if strays else ():
            if found := strays.intersection(rows.lines.tolist()):
                score(rows)
                if not (strays := strays - found):
                    break
        for written, rows in _explained(file, _sources(survey)):
            yield written, score(rows)


def _sources(survey: Survey) -> Iterator[tuple[pd.DataFrame, MemorySource]]:
    """Each piece as it is written, and as the model reads it."""
    header = survey.cells.header
    codes = survey.code_columns()
    done = 0
    used = [at for at, name in enumerate(survey.names) if name in survey.reading.wanted]
    for piece in survey.pieces():
        values = piece.copy(deep=False)  # with every column, which a message may list
        for at, column in survey.values(piece[used]).items():
            values[at] = column
        values = values.set_axis(survey.names, axis=1)
        labels = cache(partial(_labels, piece, values, codes))
        index = pd.RangeIndex(done, done + len(piece))
        lines = piece.index.to_numpy()
        rows = MemorySource(values.set_axis(index), lines, labels, survey.found.dates)
        if isinstance(survey.cells, Sheet):
            # Only dates get a type. A gap would turn whole numbers into floats.
            piece = piece.mask(piece == "")
            for at, column in piece.infer_objects().select_dtypes("datetime").items():
                piece[at] = column
        yield piece.set_axis(header.names, axis=1).set_axis(index), rows
        done += len(piece)


def _labels(piece: pd.DataFrame, values: pd.DataFrame, codes: set[int], name: str) -> Labels | None:
    """A piece's column of numbers as the labels that the whole file would give."""
    if name not in values or not is_numeric(values[name]):
        return None
    at = values.columns.get_loc(name)
    texts = pd.Categorical(piece[at].astype(str).fillna(""))
    return Spelling.of(texts, values[name]).labels(name, among_codes=at in codes)


def _explained(file: File, pieces: Iterator[Any]) -> Iterator[Any]:
    """Faults in reading name the file. Those in scoring a piece are left as they are."""
    with file.explained():
        yield from pieces


def _parquet_pieces(
    name: str, reading: dict[str, Any], needs: _Needs, score: Callable[..., Any]
) -> Pieces:
    """Parquet stores its types, so each batch can be scored alone."""
    dataset = inputs.parquet_dataset(name, reading)
    from glmkit.data import arrow

    stored = dataset.schema.names
    names = layout.column_names(stored, needs.columns)
    used = {own: name for own, name in zip(stored, names, strict=True) if name in needs.columns}
    telling: dict[str, set[str]] = {}
    file = File(Path(name))
    with file.explained():
        for own in arrow.text_columns(dataset.schema, used):
            for batch in arrow.batches(dataset, ROWS_AT_ONCE, [own]):
                column = batch.column(0).to_pandas()
                if dates.has_open_layout(column):
                    telling.setdefault(used[own], set()).update(dates.telling_dates(column))
                elif column.count():
                    break
    done = 0
    for batch in _explained(file, arrow.batches(dataset, ROWS_AT_ONCE)):
        index = pd.RangeIndex(done, done + len(batch))
        written = batch.to_pandas(types_mapper=pd.ArrowDtype).set_axis(index)
        values = written.set_axis(names, axis=1)
        yield written, score(MemorySource(values, dates=telling))
        done += len(batch)


def _joined(pieces: Pieces) -> Iterator[pd.DataFrame]:
    done = 0
    for written, added in pieces:
        if taken := set(added.columns) & set(written.columns):
            raise DataError(
                f"The data already has a column {taken.pop()!r}. Choose another name with --column."
            )
        done += len(written)
        progress.step(f"{done:,} rows")
        yield pd.concat([written, added], axis=1)


def _named(result: Any, name: str, has_interval: bool) -> pd.DataFrame:
    """Columns such as `name`, `name_lower` and `name_setosa`."""
    added = pd.DataFrame(result)
    if result.ndim == 1:
        return added.set_axis([name], axis=1)
    names = []
    for key in added.columns:
        parts = key if isinstance(key, tuple) else (key,)
        # Without an interval, "estimate" can only be the name of a class.
        if has_interval and parts[0] == "estimate":
            parts = parts[1:]
        names.append("_".join([name, *map(str, parts)]))
    return added.set_axis(names, axis=1)
