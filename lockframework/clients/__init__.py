"""The pooled redis-py clients that applications use, and the options of every connection."""
