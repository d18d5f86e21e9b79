"""Fast skin imaging on CPU and GPU. Research software, not a medical device."""

__version__ = "0.1.0"
