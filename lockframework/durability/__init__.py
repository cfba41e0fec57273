"""Decides whether a reply from Redis can be accepted. `acceptance.py` states the rule."""
