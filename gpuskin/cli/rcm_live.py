"""``gpuskin rcm live``."""

import typer

app = typer.Typer()
