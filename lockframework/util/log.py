"""The package's only logger. docs/telemetry.md lists its messages."""

import logging

logger = logging.getLogger("lockframework")
