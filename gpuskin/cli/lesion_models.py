"""``gpuskin lesion``: features and models."""

import typer

app = typer.Typer()
