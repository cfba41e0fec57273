"""Routing, connections, pipelines and subscriptions."""
