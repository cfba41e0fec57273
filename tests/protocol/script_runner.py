"""Calls the lock scripts directly, without the engine."""

from lockframework.protocol import scripts
from lockframework.protocol.keys import KeyLayout

ONE_HOUR_MS = 3_600_000


class ScriptRunner:
    """Runs the scripts, or their guarded variants, on the keys of one lock."""

    def __init__(self, redis, prefix, name="name", is_guarded=True):
        self.redis = redis
        self.is_guarded = is_guarded
        lock_keys = KeyLayout(prefix, is_cluster=False).get_lock_keys(name)
        self.keys = lock_keys.script_keys
        self.lock_key, self.queue_key, _, self.shared_holders_key, self.fence_key = self.keys
        self.holders_key, self.expiries_key = lock_keys.get_guard_keys()

    def run_script(self, script, *args):
        keys = self.keys
        if self.is_guarded:
            script, keys = script.guarded_variant, (*keys, self.holders_key, self.expiries_key)
        return self.redis.execute_command(*script.eval_command, *keys, *args)

    def acquire_lock(self, acquisition_id, mode="x", ttl_ms=ONE_HOUR_MS, min_fence=0):
        """Return the fence, or None if the lock is busy."""
        reply = self.run_script(scripts.ACQUIRE_SCRIPT, min_fence, acquisition_id, ttl_ms, mode)
        return None if isinstance(reply, list) else reply

    def enqueue_waiter(self, acquisition_id, mode="x", min_fence=0):
        entry = f"{acquisition_id} {ONE_HOUR_MS} {mode} "
        arguments = min_fence, acquisition_id, ONE_HOUR_MS, mode, entry, 0
        assert isinstance(self.run_script(scripts.ACQUIRE_SCRIPT, *arguments), list)
        return entry

    def renew_lease(self, acquisition_id, ttl_ms=ONE_HOUR_MS):
        return self.run_script(scripts.RENEW_SCRIPT, acquisition_id, ttl_ms)

    def release_lease(self, acquisition_id, *args):
        return self.run_script(scripts.RELEASE_SCRIPT, acquisition_id, *args)

    def list_holders(self):
        """Return [token, ttl in milliseconds, handle] for each holder."""
        return self.run_script(scripts.INSPECT_SCRIPT)[2]

    def list_recorded_ids(self):
        """Return the sorted ids in the records of all locks, which both keys must agree on."""
        records = sorted(self.redis.zrange(self.holders_key, 0, -1))
        members = sorted(self.redis.zrange(self.expiries_key, 0, -1))
        assert records == [member for member in members if not member.startswith(b"!")]
        return [record.split()[0].rpartition(b":")[0].decode() for record in records]

    def evict_lock(self):
        self.redis.delete(self.lock_key, self.shared_holders_key)
