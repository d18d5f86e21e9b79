"""Speed beside peers, and accuracy. ``python -m benchmarks --help`` lists the options."""
