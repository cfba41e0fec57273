"""The drivers that run operations, the background threads, and their lifecycle."""
