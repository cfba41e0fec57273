"""Lock operations as generators of effects. Nothing here uses a socket or starts a thread."""
