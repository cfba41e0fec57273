"""Finds the primary of each key on a single server, under Sentinel and in a Cluster."""
