"""Chaos test: workers use every kind of lock during injected faults, and the history is checked."""
