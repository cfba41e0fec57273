"""Guarantees that every lock kind provides, in both runtimes and on every topology."""
