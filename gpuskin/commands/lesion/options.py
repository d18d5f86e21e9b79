"""Options that several ``lesion`` commands take."""

from typing import Annotated

import typer

LIBRARIES = "numpy, scipy"
LABELS = typer.Option(metavar="CSV", help="A CSV or xlsx table with a column that names the image.")
TARGET = typer.Option(metavar="COLUMN", help="The column of diagnoses.")
Group = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Patient or lesion, to keep on one side of every test."),
]
Positive = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The positive class, such as melanoma.")
]
