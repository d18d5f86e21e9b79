"""``gpuskin rcm``: the commands that take labelled stacks."""

import typer

app = typer.Typer()
