"""The measurements of `scripts/benchmark.py`. Each returns rows of its table."""
