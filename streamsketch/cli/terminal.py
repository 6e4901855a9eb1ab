"""What reaches the terminal: summaries, JSON, warnings and errors."""

import json
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click
import numpy as np

from streamsketch.cli.wording import in_options
from streamsketch.core.errors import AccuracyWarning, StreamsketchError
from streamsketch.core.secrets import public
from streamsketch.core.summary import printable

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class Program(click.Group):
    """Ends every expected failure with one plain line and an exit status."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _plain_failures(self, ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _plain_failures(self, ctx), warnings.catch_warnings():
            warnings.simplefilter("always", AccuracyWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {_worded(message, self, ctx)}")
            return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def note(text: str) -> None:
    click.echo(one_line(text), err=True)


def show(title: str, facts: Mapping[str, object]) -> None:
    """Print a summary, without the facts that are None."""
    shown = {label: str(fact) for label, fact in facts.items() if fact is not None}
    width = max(map(len, shown), default=0)
    for line in [title, *(f"  {label:<{width}}  {fact}" for label, fact in shown.items())]:
        click.echo(one_line(line))


def show_json(facts: Mapping[str, object]) -> None:
    click.echo(json.dumps(_jsonable(facts), allow_nan=False))


def one_line(text: str) -> str:
    """Make text from files and URLs safe to print: no control characters, and no credentials."""
    return printable(public(text)).replace("\n", "\\n")


def _jsonable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _jsonable(value.tolist())
    if isinstance(value, Mapping):
        return {name: _jsonable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, str):
        return public(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _worded(message: object, program: Program, ctx: click.Context) -> str:
    command = program.commands.get(ctx.invoked_subcommand or "", program)
    return in_options(str(message), {option for parameter in command.params for option in parameter.opts})


@contextmanager
def _plain_failures(program: Program, ctx: click.Context) -> Iterator[None]:
    try:
        yield
    except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise
    except click.UsageError as error:
        message = " ".join(error.format_message().split())
        note(f"Error: {message} See '{(error.ctx or ctx).command_path} --help'.")
        ctx.exit(BAD_INPUT)
    except StreamsketchError as error:
        note(f"Error: {_worded(error, program, ctx)}")
        # The base class stands for a failure on the way, such as a full disk.
        ctx.exit(FAILED if type(error) is StreamsketchError else BAD_INPUT)
    except OSError as error:
        note(f"Error: {error}")
        ctx.exit(FAILED)
    except MemoryError:
        note("Error: the machine ran out of memory. Lower --memory to what is free.")
        ctx.exit(FAILED)
    except KeyboardInterrupt:
        note("Interrupted. A run with --checkpoint resumes when the same command is run again.")
        ctx.exit(INTERRUPTED)
