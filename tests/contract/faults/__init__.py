"""Behaviour of every lock kind under interruptions, load, network faults and server faults."""
