"""Leader election: every instance campaigns, and only the leader relays the outbox.

Stop the program with Ctrl-C.

Run: lockframework sandbox -- python samples/leader.py
"""

import logging
import signal
import time
from contextlib import suppress

from lockframework import LockContainer

logger = logging.getLogger("relay")


def main(container: LockContainer) -> None:
    # Exiting the `with` block transfers leadership immediately. After a crash, the next candidate
    # is elected when the ttl expires.
    with container.locks().campaign(
        "outbox-relay",
        ttl=10,
        on_elected=lambda lease: logger.info("elected, with fence %d", lease.fence),
        on_revoked=lambda: logger.info("no longer the leader"),
    ) as candidate:
        while True:
            if candidate.is_leader:
                logger.info("relaying a batch")
            time.sleep(0.5)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(process)d %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    container = LockContainer.from_file()
    with suppress(KeyboardInterrupt):
        main(container)
    container.shutdown_resources()
