"""Benchmarks against other Python locks. Run `make bench`; docs/performance.md has the method."""
