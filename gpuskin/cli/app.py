"""The top-level commands."""

import json
from pathlib import Path
from typing import Annotated

import typer

from gpuskin import __version__
from gpuskin.cli import lesion, lesion_models, mosaic, rcm, rcm_labelled, rcm_live
from gpuskin.cli.options import Device, NoReport, OnDevice, Out, show

app = typer.Typer(
    help="Fast skin imaging on CPU and GPU. Research software, not a medical device.",
    epilog="Add --debug to any command to see tracebacks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
rcm.app.add_typer(rcm_live.app)
rcm.app.add_typer(rcm_labelled.app)
lesion.app.add_typer(lesion_models.app)
app.add_typer(rcm.app, name="rcm")
app.add_typer(mosaic.app, name="mosaic")
app.add_typer(lesion.app, name="lesion")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gpuskin {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Out = Path("gpuskin-demo"), device: OnDevice = Device.auto, no_report: NoReport = False
) -> None:
    """Locate the DEJ in a simulated stack, and score it against the known truth."""
    from gpuskin.jobs.simulated import SimulateSettings, demo_job

    typer.echo("Simulating a stack. The first run also compiles the kernels.", err=True)
    summary = demo_job(out, SimulateSettings(device=device.value, report=not no_report))
    show(summary, out, *rcm.DEJ_FIGURES, "mean_error_um")


@app.command()
def doctor(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Show the devices and libraries found, and check the GPU against the CPU."""
    from gpuskin.jobs.doctor import diagnose

    found = diagnose()
    check = found["self_check"]
    if as_json:
        typer.echo(json.dumps(found, indent=2))
    else:
        typer.echo(f"gpuskin {found['version']}, Python {found['python']}")
        typer.echo(f"CPU: {found['cpu']['machine']}, {found['cpu']['threads']} threads")
        typer.echo(f"GPU: {found['gpu']['state']}: {found['gpu']['detail']}")
        for name, version in found["libraries"].items():
            typer.echo(f"  {name:14} {version or 'not installed'}")
        for name, cause in found["unusable"].items():
            typer.echo(f"{name} is installed but unusable: {cause}")
        for stage, libraries in found["stages"].items():
            typer.echo(f"Stage {stage}: {libraries}")
        if check is None:
            typer.echo("Self-check: not run, as there is no GPU to compare with the CPU")
        else:
            verdict = "passed" if check["passed"] else "FAILED"
            typer.echo(f"Self-check: {verdict}; GPU less CPU is {check['differences']}")
    if check and not check["passed"]:
        raise typer.Exit(1)
