"""Finds the configured policy for a lock name."""

import math
from collections.abc import Mapping
from fnmatch import fnmatchcase

from lockframework.config import LockSettings, Policy
from lockframework.protocol.keys import encode_name
from lockframework.state.options import LockOptions, PolicyDefaults, create_lock_options


class PolicyResolver:
    """Completes a caller's options from the most specific policy whose pattern matches the name."""

    def __init__(self, settings: LockSettings) -> None:
        patterns = sorted(settings.policies, key=lambda pattern: -len(pattern.replace("*", "")))
        # Only `*` is a wildcard in a pattern, so the other special characters are escaped.
        self._pattern_by_glob = {
            pattern.replace("[", "[[]").replace("?", "[?]"): pattern for pattern in patterns
        }
        policies: dict[str | None, Policy] = {None: settings}
        policies.update(settings.policies.items())
        self._defaults_by_pattern = {
            pattern: _convert_policy(policy) for pattern, policy in policies.items()
        }

    def find_pattern(self, name: str) -> str | None:
        """Return the most specific pattern of `lock.policies` that matches `name`, if any."""
        for glob, pattern in self._pattern_by_glob.items():
            if fnmatchcase(name, glob):
                return pattern
        return None

    def resolve_options(
        self, name: str, arguments: Mapping[str, object], mode: bytes | None = None
    ) -> LockOptions:
        """Validate `name` and `arguments`, and return the complete options.

        A method for one kind of lock passes its `mode`. Otherwise `shared` and `limit` select it.
        """
        encode_name(name)
        pattern = self.find_pattern(name) if self._pattern_by_glob else None
        return create_lock_options(self._defaults_by_pattern[pattern], mode, **arguments)


def _convert_policy(policy: Policy) -> PolicyDefaults:
    durations = policy.wait, policy.ttl, policy.max_hold
    return PolicyDefaults(
        *(math.inf if duration is None else duration.total_seconds() for duration in durations)
    )
