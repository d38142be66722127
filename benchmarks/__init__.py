"""Benchmarks of label efficiency, time and memory. Run ``python -m benchmarks --help``."""
