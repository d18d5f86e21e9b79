"""One input to its outputs: read, run, write."""
