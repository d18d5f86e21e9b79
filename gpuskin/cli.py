"""The command line, which gathers the commands. It imports no array library."""

import atexit
import dataclasses
import gc
import inspect
import logging
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, get_type_hints

import typer

from gpuskin import __version__
from gpuskin.commands import compare, demo, doctor
from gpuskin.commands.help import CommandWithHelp, GroupWithHelp
from gpuskin.commands.lesion import classify, clusters, features, segment
from gpuskin.commands.lesion import evaluate as lesion_evaluate
from gpuskin.commands.lesion import train as lesion_train
from gpuskin.commands.mosaic import simulate as mosaic_simulate
from gpuskin.commands.mosaic import stitch, texture
from gpuskin.commands.rcm import dej, evaluate, live, register, selftest, simulate, train
from gpuskin.errors import UsageError, one_line, printable

FAILED, WRONG_USAGE = 1, 2
GROUPS = {
    "rcm": "Reflectance confocal stacks.",
    "mosaic": "Reflectance confocal mosaics.",
    "lesion": "Dermoscopy images.",
}
COMMANDS = (
    demo.Demo,
    doctor.Doctor,
    compare.Compare,
    dej.DEJ,
    register.Register,
    simulate.Simulate,
    live.Live,
    train.Train,
    evaluate.Evaluate,
    selftest.SelfTest,
    stitch.Stitch,
    texture.Texture,
    mosaic_simulate.Simulate,
    segment.Segment,
    lesion_evaluate.Evaluate,
    features.Features,
    clusters.Clusters,
    lesion_train.Train,
    classify.Classify,
)


def _as_function(command: Any) -> Any:
    """Return a function for Typer, whose parameters are the fields of a command's class."""

    def invoke(**options: Any) -> None:
        command(**options).main()

    hints = get_type_hints(command, include_extras=True)
    # The help lists a command's own options before those that it inherits.
    order = [name for base in command.__mro__ for name in inspect.get_annotations(base)]
    parameters = [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty
            if field.default is dataclasses.MISSING
            else field.default,
            annotation=hints[field.name],
        )
        for field in sorted(dataclasses.fields(command), key=lambda field: order.index(field.name))
    ]
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    invoke.__doc__ = command.__doc__
    return invoke


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gpuskin {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _gather() -> typer.Typer:
    app = typer.Typer(
        cls=GroupWithHelp,
        callback=_options,
        help="Fast skin imaging on CPU and GPU. Research software, not a medical device.",
        epilog="Add --debug to any command to see tracebacks.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    groups = {
        name: typer.Typer(cls=GroupWithHelp, help=text, no_args_is_help=True)
        for name, text in GROUPS.items()
    }
    for command in COMMANDS:
        group, _, name = command.name.rpartition(" ")
        parser = getattr(command, "parser", CommandWithHelp)
        groups.get(group, app).command(name, cls=parser)(_as_function(command))
    for name, commands in groups.items():
        app.add_typer(commands, name=name)
    return app


app = _gather()


class _Messages(logging.Handler):
    """Looks up standard error for each message, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A closed pipe or terminal must not cost the result.
            text = record.getMessage()
            lines = text.split("\n") if record.levelno == logging.DEBUG else [text]  # A traceback.
            print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def _collect_garbage_less_often() -> None:
    """Keep the garbage collector from walking every imported object, at the start and at exit."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(20 * young, middle, 10 * old)
    atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run ``gpuskin``, and exit with its status."""
    given = sys.argv[1:] if arguments is None else arguments
    debug, words = "--debug" in given, [word for word in given if word != "--debug"]
    if arguments is None:  # Typer expands wildcards on Windows only if it reads them itself.
        sys.argv[1:] = words
        _collect_garbage_less_often()
    for stream in (sys.stdout, sys.stderr):
        # A legacy console has no µ, and names can hold anything.
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    log, messages = logging.getLogger("gpuskin"), _Messages()
    log.addHandler(messages)
    # The readers name a damaged file in one line of their own.
    logging.getLogger("tifffile").setLevel(logging.DEBUG if debug else logging.CRITICAL)
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    try:
        app(None if arguments is None else words, prog_name="gpuskin")
    except Exception as error:
        if debug and arguments is not None:  # A caller in Python gets the exception itself.
            raise
        log.debug("%s", traceback.format_exc())
        print(f"gpuskin: {printable(one_line(error))}", file=sys.stderr)
        sys.exit(WRONG_USAGE if isinstance(error, UsageError) else FAILED)
    finally:
        log.removeHandler(messages)
