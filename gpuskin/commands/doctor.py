"""``doctor``: what this machine can run."""

import json
from dataclasses import dataclass
from typing import Annotated

import typer

from gpuskin.commands.base import switch


@dataclass(frozen=True, kw_only=True)
class Doctor:
    """Show the devices and libraries found, and check the GPU against the CPU."""

    name = "doctor"

    as_json: Annotated[bool, switch("--json", "Print JSON.")] = False

    def main(self) -> None:
        from gpuskin.selfcheck import diagnose

        found = diagnose()
        typer.echo(json.dumps(found, indent=2) if self.as_json else "\n".join(_lines(found)))
        if found["self_check"] and not found["self_check"]["passed"]:
            raise typer.Exit(1)


def _lines(found: dict) -> list[str]:
    verdict = "not run, as there is no GPU to compare with the CPU"
    if check := found["self_check"]:
        verdict = (
            f"{'passed' if check['passed'] else 'FAILED'}; GPU minus CPU is {check['differences']}"
        )
    return [
        f"gpuskin {found['version']}, Python {found['python']}",
        f"CPU: {found['cpu']['machine']}, {found['cpu']['threads']} threads",
        f"GPU: {found['gpu']['state']}: {found['gpu']['detail']}",
        *(
            f"  {name:14} {version or 'not installed'}"
            for name, version in found["libraries"].items()
        ),
        *(
            f"{name} is installed but unusable: {cause}"
            for name, cause in found["unusable"].items()
        ),
        *(f"Stage {stage}: {libraries}" for stage, libraries in found["stages"].items()),
        f"Self-check: {verdict}",
    ]
