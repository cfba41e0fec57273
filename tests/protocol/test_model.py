"""Runs random operation sequences on the Lua scripts and on a reference model, and compares them.

Expiry is simulated by changing the stored expiry times, so no step sleeps.
"""

import hashlib
from dataclasses import dataclass, field

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from lockframework.protocol import scripts, tokens
from lockframework.protocol.keys import KeyLayout

ONE_HOUR_MS = b"3600000"
client_indexes = st.integers(0, 20)


@dataclass(eq=False)
class Client:
    """One acquisition. `ticket` and `fence` are 0 while it has none.

    `is_recorded` is whether it has sent a request as a holder, which a guarded script records.
    """

    mode: bytes
    channel: bytes
    id: bytes = field(default_factory=lambda: tokens.generate_id(b"1:host"))
    ticket: int = 0
    fence: int = 0
    is_alive: bool = True
    is_blocked: bool = False
    is_recorded: bool = False

    @property
    def token(self):
        return b"%b:%d" % (self.id, self.fence)

    @property
    def entry(self):
        return b" ".join([self.id, ONE_HOUR_MS, self.mode, self.channel])


class LockModel:
    """The expected holders, in grant order, and the expected queue of one lock."""

    def __init__(self):
        self.holders, self.queue = [], []

    def can_grant(self, client):
        holder_limit = {b"x": 1, b"r": 10**6}.get(client.mode) or int(client.mode)
        has_same_mode = all(holder.mode == client.mode for holder in self.holders)
        return len(self.holders) < holder_limit and has_same_mode

    def grant_to_next_waiters(self):
        while self.queue and not (self.holders and self.holders[0].mode == b"x"):
            if self.queue[0].is_alive and not self.can_grant(self.queue[0]):
                break
            if (waiter := self.queue.pop(0)).is_alive:
                self.holders.append(waiter)

    def acquire_lock(self, client, should_enqueue):
        """Apply an acquire request, and return its expected outcome."""
        if client.is_blocked:
            return "blocked"
        if client not in self.holders:
            limits = {other.mode for other in (client, *self.holders[:1]) if other.mode.isdigit()}
            if len(limits) == 2:
                return "limit_mismatch"
            if should_enqueue and client.ticket and client not in self.queue:
                self.queue = sorted([*self.queue, client], key=lambda waiter: waiter.ticket)
            self.grant_to_next_waiters()
            if client not in self.holders and not self.queue and self.can_grant(client):
                self.holders.append(client)
            elif should_enqueue and client not in self.holders + self.queue:
                self.queue.append(client)
        return "granted" if client in self.holders else "busy"

    def remove_client(self, client):
        self.holders = [holder for holder in self.holders if holder is not client]
        self.queue = [waiter for waiter in self.queue if waiter is not client]


def select_client(clients, index):
    return clients[index % len(clients)]


class ScriptStateMachine(RuleBasedStateMachine):
    """Applies each rule to both Redis and a `LockModel`."""

    def __init__(self, redis, subscriber, prefix):
        super().__init__()
        self.redis = redis
        self.subscriber = subscriber
        lock_keys = KeyLayout(prefix, is_cluster=False).get_lock_keys("name")
        self.keys = lock_keys.script_keys
        self.lock_key, self.queue_key, self.deadlines_key, self.shared_holders_key, _ = self.keys
        self.channel_prefix = lock_keys.internal_prefix + b"c:" + b"0" * 16
        self.model = LockModel()
        self.clients = []
        self.last_fence = 0
        # An expiry runs no script, so waiters stay in the queue until the next request.
        self.is_handoff_pending = False
        # The invariants are not checked after an eviction, because their scripts would restore the
        # lock before the script of the next rule could.
        self.is_eviction_pending = False

    def run_script(self, script, *args):
        return self.redis.execute_command(*script.eval_command, *self.keys, *args)

    def extend_heartbeat_deadlines(self):
        """Prevent the waiters from timing out in a slow test run."""
        if self.model.queue:
            self.redis.zadd(
                self.deadlines_key, {client.entry: 2**50 for client in self.model.queue}
            )
            self.redis.pexpire(self.deadlines_key, int(ONE_HOUR_MS))

    def expire_holder(self, client):
        if client.mode == b"x":
            self.redis.pexpireat(self.lock_key, 1)
        else:
            self.redis.zadd(self.shared_holders_key, {client.id: 1})

    def delete_keys(self, keys):
        self.redis.delete(*keys)
        self.model.holders = []

    def send_subscription_command(self, command, client):
        """Send SUBSCRIBE or UNSUBSCRIBE, and skip grant notifications until its reply arrives."""
        self.subscriber.send_command(command, client.channel)
        while self.subscriber.read_response(push_request=True)[0] == b"message":
            pass

    def send_acquire_request(self, client, should_enqueue):
        queue_args = (client.entry, client.ticket) if should_enqueue else ()
        reply = self.run_script(
            scripts.ACQUIRE_SCRIPT, 0, client.id, ONE_HOUR_MS, client.mode, *queue_args
        )
        if isinstance(reply, list):
            outcome = "busy"
        else:
            outcome = "granted" if reply > 0 else "limit_mismatch" if reply else "blocked"
        assert outcome == self.model.acquire_lock(client, should_enqueue)
        if outcome == "busy" and should_enqueue:
            client.ticket = client.ticket or reply[0]
        client.is_recorded = client in self.model.holders
        if outcome == "granted" and client.fence:
            assert reply == client.fence

    def send_release_request(self, client, *args):
        reply = self.run_script(scripts.RELEASE_SCRIPT, client.id, *args)
        assert reply == (client in self.model.holders)
        self.model.remove_client(client)
        self.model.grant_to_next_waiters()
        self.is_handoff_pending = False

    @rule(
        mode=st.sampled_from([b"x", b"r", b"2", b"2", b"3"]),
        should_enqueue=st.sampled_from([True, True, False]),
    )
    def acquire_with_new_client(self, mode, should_enqueue):
        client = Client(mode, self.channel_prefix + b"%d" % len(self.clients))
        self.clients.append(client)
        self.send_subscription_command("SUBSCRIBE", client)
        self.send_acquire_request(client, should_enqueue)

    @precondition(lambda self: self.clients)
    @rule(index=client_indexes)
    def repeat_acquire_request(self, index):
        """Simulate a retry, a delayed request, or a skipped waiter that reuses its ticket."""
        client = select_client(self.clients, index)
        client.is_alive = True
        self.send_subscription_command("SUBSCRIBE", client)
        self.send_acquire_request(client, should_enqueue=True)

    @precondition(lambda self: self.clients)
    @rule(index=client_indexes, should_block=st.booleans())
    def cancel_acquisition(self, index, should_block):
        client = select_client(self.clients, index)
        block_ms = ONE_HOUR_MS if should_block else b""
        self.send_release_request(client, client.entry, block_ms, b"")
        client.is_blocked |= should_block

    @precondition(lambda self: self.model.holders)
    @rule(index=client_indexes)
    def release_lease(self, index):
        self.send_release_request(select_client(self.model.holders, index))

    @precondition(lambda self: self.clients)
    @rule(index=client_indexes)
    def renew_lease(self, index):
        client = select_client(self.clients, index)
        reply = self.run_script(scripts.RENEW_SCRIPT, client.id, b"1")
        assert reply == (client in self.model.holders)
        client.is_recorded = client in self.model.holders

    @precondition(lambda self: self.model.holders)
    @rule(index=client_indexes)
    def revoke_lease(self, index):
        client = select_client(self.model.holders, index)
        handle = hashlib.sha1(client.token).hexdigest()
        assert self.run_script(scripts.REVOKE_SCRIPT, b"now", handle) == 1
        self.model.remove_client(client)
        self.model.grant_to_next_waiters()
        self.is_handoff_pending = False

    @precondition(lambda self: self.model.holders and not self.is_eviction_pending)
    @rule(index=client_indexes)
    def expire_lease(self, index):
        client = select_client(self.model.holders, index)
        self.expire_holder(client)
        self.model.remove_client(client)
        self.is_handoff_pending = True

    @precondition(lambda self: self.model.holders)
    @rule()
    def delete_lock_key(self):
        self.delete_keys({self.lock_key})
        self.is_handoff_pending = True

    @precondition(lambda self: self.model.queue)
    @rule(index=client_indexes)
    def kill_waiter(self, index):
        client = select_client(self.model.queue, index)
        client.is_alive = False
        self.send_subscription_command("UNSUBSCRIBE", client)
        self.is_handoff_pending = True

    @precondition(lambda self: self.clients)
    @rule()
    def send_heartbeat(self):
        entries = [client.entry for client in self.clients]
        reply = self.run_script(scripts.HEARTBEAT_SCRIPT, *entries)
        self.model.grant_to_next_waiters()
        self.is_handoff_pending = False
        unqueued_clients = [self.clients[lua_index - 1] for lua_index in reply[2:]]
        expected_clients = [client for client in self.clients if client not in self.model.queue]
        assert unqueued_clients == expected_clients

    @precondition(lambda self: not self.is_eviction_pending)
    @invariant()
    def check_redis_matches_model(self):
        _, _, holders, queue = self.run_script(scripts.INSPECT_SCRIPT)
        holder_tokens = sorted(
            (tokens.parse_token(holder[0]) for holder in holders), key=lambda token: token.fence
        )
        assert [token.id for token in holder_tokens] == [client.id for client in self.model.holders]
        assert queue[::2] == [client.entry for client in self.model.queue]
        # The 1 ms renewal in renew_lease must not shorten a lease.
        assert all(ttl_ms > int(ONE_HOUR_MS) / 2 for _, ttl_ms, _ in holders)
        for client in self.clients:
            if client not in self.model.holders:
                client.fence, client.is_recorded = 0, False
        for client, token in zip(self.model.holders, holder_tokens, strict=True):
            if not client.fence:
                assert token.fence > self.last_fence
                client.fence = self.last_fence = token.fence
            assert token.fence == client.fence
        self.extend_heartbeat_deadlines()

    @precondition(lambda self: not self.is_eviction_pending)
    @invariant()
    def check_holder_limit_and_free_lock_has_no_waiters(self):
        _, mode, holders, queue = self.run_script(scripts.INSPECT_SCRIPT)
        assert mode == b"r" or len(holders) <= (1 if mode == b"x" else int(mode))
        assert holders or not queue or self.is_handoff_pending

    def teardown(self):
        """Cancel every client, and check that only expiring keys and blocked ids remain."""
        try:
            for client in self.clients:
                self.run_script(scripts.RELEASE_SCRIPT, client.id, client.entry, b"", b"")
            assert not self.redis.exists(self.lock_key, self.queue_key)
            assert self.redis.pttl(self.deadlines_key) != -1
            assert self.redis.pttl(self.shared_holders_key) != -1
            blocked_ids = {client.id for client in self.clients if client.is_blocked}
            assert set(self.redis.zrange(self.deadlines_key, 0, -1)) == blocked_ids
        finally:
            self.redis.delete(*self.keys)


class GuardedScriptStateMachine(ScriptStateMachine):
    """Runs the guarded variants, and also deletes random keys that have a ttl."""

    def __init__(self, redis, subscriber, prefix):
        super().__init__(redis, subscriber, prefix)
        self.holders_key, self.expiries_key = f"{prefix}__lf1:holders", f"{prefix}__lf1:expiries"
        self.keys += self.holders_key, self.expiries_key

    def run_script(self, script, *args):
        self.is_eviction_pending = False
        return super().run_script(script.guarded_variant, *args)

    def build_record(self, client):
        return b" ".join([client.token, client.mode, self.lock_key])

    def expire_holder(self, client):
        super().expire_holder(client)
        self.redis.zadd(self.expiries_key, {self.build_record(client): 1}, xx=True)

    def delete_keys(self, keys):
        """Delete `keys`. The model may lose a holder only if it has no record."""
        holders = self.model.holders
        recorded_holders = [client for client in holders if client.is_recorded]
        if self.shared_holders_key in keys and holders and holders[0].mode != b"x":
            self.model.holders = recorded_holders
            if not recorded_holders:
                # The model has no shared lock without holders. test_guard.py covers that state.
                keys.add(self.lock_key)
        if self.lock_key in keys and not recorded_holders:
            self.model.holders = []
        if self.queue_key in keys:
            self.model.queue = []
        for client in self.clients:
            client.is_blocked &= self.deadlines_key not in keys
            if client not in self.model.holders:
                client.fence = 0
        self.redis.delete(*keys)
        self.extend_heartbeat_deadlines()
        self.is_eviction_pending = True

    @precondition(lambda self: self.clients)
    @rule(key_indexes=st.sets(st.integers(0, 3), min_size=1))
    def evict_keys(self, key_indexes):
        self.delete_keys({self.keys[index] for index in key_indexes})
        self.is_handoff_pending = True

    @precondition(lambda self: not self.is_eviction_pending)
    @invariant()
    def check_records_match_model(self):
        self.check_redis_matches_model()  # It reads the fences of new holders.
        expected_records = {
            self.build_record(client) for client in self.model.holders if client.is_recorded
        }
        for key in self.holders_key, self.expiries_key:
            assert set(self.redis.zrange(key, 0, -1)) == expected_records
            assert self.redis.pttl(key) < 0


def check_model(state_machine_class, standalone, redis, prefix, example_count):
    """Run `example_count` random sequences through the client `redis` of `standalone`."""
    subscriber = standalone.create_client().connection_pool.get_connection()
    # redis-py has no public method that makes a single connection return its push messages.
    subscriber._parser.set_pubsub_push_handler(lambda message: message)  # noqa: SLF001

    @seed(1)
    def create_state_machine():
        return state_machine_class(redis, subscriber, prefix)

    run_state_machine_as_test(
        create_state_machine,
        settings=settings(
            max_examples=example_count, stateful_step_count=40, deadline=None, database=None
        ),
    )


@pytest.mark.parametrize("state_machine_class", [ScriptStateMachine, GuardedScriptStateMachine])
def test_scripts_match_reference_model(standalone, prefix, state_machine_class):
    check_model(
        state_machine_class, standalone, standalone.create_client(), prefix, example_count=60
    )
