"""The `glmkit` command."""

import io
import sys
import warnings
from typing import Any

import click

from glmkit import datasets
from glmkit._util.version import __version__
from glmkit.cli.console import echo
from glmkit.cli.fit import fit
from glmkit.cli.predict import predict
from glmkit.errors import GlmkitError, GlmkitWarning


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    echo(f"Warning: {message}", err=True)


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        """A user's mistake is a message, and a warning is one line with no source code."""
        if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a label's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        # The command owns its process, so it may set the warnings of every thread.
        with warnings.catch_warnings():
            warnings.simplefilter("default", GlmkitWarning)
            warnings.showwarning = _show_warning
            try:
                result = super().invoke(context)
            except GlmkitError as error:
                raise click.ClickException(str(error)) from None
        if sys.stdout is not None:
            sys.stdout.flush()  # here click takes a closed pipe quietly; at exit Python would not
        return result


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def main() -> None:
    """Fit generalized linear models from R-style formulas.

    \b
    glmkit fit doctors "deaths ~ age + smoker" --family poisson --exposure person_years
    """


@main.command("datasets")
def list_datasets() -> None:
    """List the bundled data sets."""
    for name, rows, columns, about in datasets.catalog().itertuples():
        click.echo(f"{name:<10} {about}\n{'':<10} {rows:,} rows: {columns}")


main.add_command(fit)
main.add_command(predict)
