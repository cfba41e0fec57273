"""The timing constants of the lock engine, each with its derivation. All are in seconds.

The waiter timeout (3.5 s) and the queue's ttl (60 s) are part of the stored format, so they are
defined in the Lua scripts.
"""

# Requests

# A call may exceed its deadline by this much, so that `wait=0` has time for a round trip and
# every call still returns within a second of its deadline.
MAX_DEADLINE_OVERRUN = 0.9
# Redis checks the timeout of WAIT ten times a second (`hz 10`), so its reply can be 0.1 s late.
MIN_ATTEMPT_TIMEOUT = 0.25
# Longest timeout of WAIT. An unresponsive replica blocks the connection for this long.
MAX_REPLICA_WAIT_TIMEOUT = 0.5
# The assumed upper bound on the time that a sent request can take to reach Redis. An id whose
# request may still be in transit is blocked for this long.
MAX_REQUEST_DELAY = 60
# The retry delay starts at 0, then grows by half of itself plus the increment.
RETRY_DELAY_INCREMENT = 0.002
MAX_RETRY_DELAY = 0.25
# The delay before retrying a transient error, such as a redirect during a slot migration.
TRANSIENT_RETRY_DELAY = 0.01
# A pending release is retried this often, because waiters are blocked until it succeeds.
RELEASE_RETRY_INTERVAL = 0.05

# Connections

# A connection that was unused for this long is polled for a disconnect before the next request.
# The poll is a system call, which back-to-back requests can omit.
CONNECTION_IDLE_THRESHOLD = 0.01
# A timer that fires this late shows that the event loop was blocked, rather than Redis slow.
BLOCKED_LOOP_THRESHOLD = 0.05

# Leases

# The client and server clocks may run at rates that differ by this ratio.
MAX_CLOCK_DRIFT_RATIO = 0.01
# Redis rounds both the current time and an expiry time to whole milliseconds.
EXPIRY_ROUNDING_ERROR = 0.002
# While a process has leases, the background scheduler runs at least this often.
SCHEDULER_INTERVAL = 1.0
# `lock_all` renews each lease that was granted more than this long before its last one.
RECENT_GRANT_AGE = 0.1
# The delay between a failure of a leader candidate and its next acquire.
CAMPAIGN_RETRY_DELAY = 1.0
# Pending releases may delay a shutdown or the process exit by this long.
PENDING_RELEASE_TIMEOUT = 1.0
SHUTDOWN_POLL_INTERVAL = 0.005

# Waiters

# The scripts drop a waiter after 3.5 s without a heartbeat, which tolerates two lost heartbeats.
MAX_HEARTBEAT_INTERVAL = 1.0
MIN_HEARTBEAT_INTERVAL = 0.25
# A waiter that will get no notification polls with its heartbeats: quickly at first, because most
# critical sections are short, and then slowly to limit the load on Redis.
FAST_POLL_INTERVAL = 1 / 64
FAST_POLL_DURATION = 0.5
SLOW_POLL_INTERVAL = 1 / 8
# Redis notifies nobody when a key expires, so a heartbeat follows the holder's expiry. Its time
# is rounded up to a multiple of this, so that all waiters of a process share one request.
EXPIRY_CHECK_INTERVAL = 1 / 32
# The delay before subscribing again starts at the increment, then doubles up to MAX_RETRY_DELAY.
RESUBSCRIBE_DELAY_INCREMENT = 0.001

# Continuity

# While a process uses locks, it reads each server's INFO and epoch record this often.
CHECK_INTERVAL = 0.5
# An acquire or renewal includes a check if the last one is older than this. It exceeds
# CHECK_INTERVAL, so that the callers of an active process never pay for one.
CHECK_VALIDITY = 0.6
# The timeout of a check that is sent without any request.
CHECK_TIMEOUT = 1.0
# If the last check is older than this, one has been missed, and the connection may be hung.
MAX_CHECK_AGE = 0.9
# Checks continue this long after a process's last grant, so that it can still report its highest
# fence to a server whose clock has gone back.
IDLE_CHECK_DURATION = 30.0
# After a break, no lock is granted for this long. Within it, a holder that can reach the address
# finds out: at most 1 s until its next confirmation, then a handshake and a renewal.
RECOVERY_PERIOD = 2.0
# A server that may have been replaced is confirmed on every second check, and any other rarely,
# because a confirmation costs a new connection or a discovery.
SUSPECT_CONFIRMATION_INTERVAL = 0.75
CONFIRMATION_INTERVAL = 10.0
# How long a new connection confirms an address. It covers the second between two confirmations,
# and ends well before the recovery period of a successor.
ADDRESS_CONFIRMATION_TTL = 1.25
# After a replica disconnects, DNS caches can take this long to follow its promotion.
ADDRESS_MOVE_DELAY = 60.0
# A denied WAIT is sent again after this long, because an ACL or a proxy can change.
DENIED_WAIT_RETRY_DELAY = 2.0
# After a subscription has failed its test, waiters poll for this long before they subscribe again.
POLLING_FALLBACK_DURATION = 30.0

# Failover detection

# A replica acknowledges once a second, and INFO reports the lag in whole seconds, so a responsive
# replica has a lag of 0 or 1.
UNRESPONSIVE_REPLICA_LAG = 2
# After a replica misses a WAIT, it is not waited for until INFO can show its lag: that takes
# UNRESPONSIVE_REPLICA_LAG plus CHECK_VALIDITY.
LAGGING_REPLICA_EXCLUSION_DURATION = 3.0
# A sentinel pings each instance once a second, so an older reply indicates a partition long before
# `down-after-milliseconds` does.
MAX_PING_REPLY_AGE = 1.5
# A discovery detects a partition if it starts this long after it: MAX_PING_REPLY_AGE and a margin.
PARTITION_DETECTION_DELAY = 2.0
# A sentinel advances a failover by one step per timer tick of about 0.1 s. At least this long
# passes between its report of a failover and the promotion of a replica.
MIN_PROMOTION_DURATION = 0.1
# A discovery detects a promotion if it starts this long after the replica left its primary.
PROMOTION_DETECTION_DELAY = 0.5
# While replication is degraded, each check starts a discovery. A confirmation stays valid for
# several checks, including a discovery that times out on one node.
PRIMARY_CONFIRMATION_TTL = 2.5
# Discovery queries nodes one at a time. This is below MAX_DEADLINE_OVERRUN, so that one
# unresponsive node does not use up the time of a call with `wait=0`.
DISCOVERY_TIMEOUT = 0.5
# The minimum time between discoveries. Every failed request asks for one, which is far more often.
DISCOVERY_INTERVAL = 0.1
