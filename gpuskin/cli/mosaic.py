"""``gpuskin mosaic``."""

import typer

app = typer.Typer(help="Reflectance confocal mosaics.", no_args_is_help=True)
