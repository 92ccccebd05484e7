"""Printing for a reader, such as `head`, that may leave before the end."""

import os
import sys

import click


def echo(text: str, *, err: bool = False) -> bool:
    """Print a line, and say whether anyone is still reading."""
    try:
        click.echo(text, err=err)
    except BrokenPipeError:
        # What is left in the buffer would fail again when Python flushes it at exit.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), (sys.stderr if err else sys.stdout).fileno())
        return False
    return True
