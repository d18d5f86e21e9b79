import os

import pytest


def need(available, what):
    """Skip without an optional tool, except in CI, which installs them all."""
    if not available:
        (pytest.fail if os.environ.get("GPUSKIN_NO_SKIPS") else pytest.skip)(f"needs {what}")
