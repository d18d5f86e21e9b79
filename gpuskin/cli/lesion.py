"""``gpuskin lesion``: segmentation."""

import typer

app = typer.Typer(help="Dermoscopy images.", no_args_is_help=True)
