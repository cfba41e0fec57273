"""Loads the Lua scripts, and builds the guarded variant of each lock script.

The loader removes comment lines, and processes two directives:

* `--#include parts/name` is replaced with the text of that file.
* `--#keys first_key second_key` replaces those names with `KEYS[1]` and `KEYS[2]` in the whole
  script, because some proxies accept a key only in that form.
"""

import hashlib
import re
from collections.abc import Mapping
from importlib.resources import files

_LOCK_KEY_COUNT = 5
_GUARDED_KEY_COUNT = 7


class Script:
    """A Lua script, and the first words of the two commands that run it.

    `Script("epoch", key_count=1)` loads `lua/epoch.lua` as a script with one key and no guarded
    variant.

    A server caches a script when it receives EVAL. SCRIPT LOAD is not used, because some proxies
    reject it.

    Args:
        name: The name of the file in `lua/`, without its extension.
        key_count: The number of KEYS.
        substitutions: The Lua text that replaces each of these names in the file.

    Attributes:
        source: The text that is sent to the server.
        eval_command: EVAL, the source and the key count.
        evalsha_command: EVALSHA, the digest of the source and the key count.
        guarded_variant: The script to run on a server that may evict keys. Only a `LockScript`
            has one; otherwise it is None.
    """

    def __init__(
        self, name: str, key_count: int, substitutions: Mapping[str, str] | None = None
    ) -> None:
        self.source = _substitute_names(_load_source(name), substitutions or {}).encode()
        sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()
        self.eval_command = b"EVAL", self.source, b"%d" % key_count
        self.evalsha_command = b"EVALSHA", sha, b"%d" % key_count
        self.guarded_variant: Script | None = None


class LockScript(Script):
    """A script on the five keys of a lock, whose guarded variant is `lua/guard.lua` around it.

    The guarded variant has the same ARGV and replies, and two more KEYS: `<internal prefix>holders`
    and `<internal prefix>expiries`.

    Args:
        name: The name of the file in `lua/`, without its extension.
        id_index: The 1-based index in ARGV of the caller's acquisition id, if the script has one.
        can_remove_any_holder: Whether the script can remove live holders other than the caller.
    """

    def __init__(
        self, name: str, id_index: int | None = None, can_remove_any_holder: bool = False
    ) -> None:
        super().__init__(name, _LOCK_KEY_COUNT)
        substitutions = {
            "SCRIPT_BODY": self.source.decode(),
            "REQUEST_ID": f"ARGV[{id_index}]" if id_index else "nil",
            "CAN_REMOVE_ANY_HOLDER": "true" if can_remove_any_holder else "false",
        }
        self.guarded_variant = Script("guard", _GUARDED_KEY_COUNT, substitutions)


def _load_source(name: str) -> str:
    source = _expand_includes(name)
    key_expressions = {
        key_name: f"KEYS[{index}]"
        for key_names in re.findall(r"(?m)^--#keys (.+)$", source)
        for index, key_name in enumerate(key_names.split(), start=1)
    }
    return _substitute_names(re.sub(r"(?m)^ *--.*\n", "", source), key_expressions)


def _expand_includes(name: str) -> str:
    source = files("lockframework.protocol").joinpath(f"lua/{name}.lua").read_text("utf-8")
    return re.sub(r"(?m)^--#include (\S+)$", lambda match: _expand_includes(match[1]), source)


def _substitute_names(source: str, substitutions: Mapping[str, str]) -> str:
    if not substitutions:
        return source
    return re.sub(rf"\b({'|'.join(substitutions)})\b", lambda name: substitutions[name[0]], source)


ACQUIRE_SCRIPT = LockScript("acquire", id_index=2)
RELEASE_SCRIPT = LockScript("release", id_index=1)
RENEW_SCRIPT = LockScript("renew", id_index=1)
HEARTBEAT_SCRIPT = LockScript("heartbeat")
INSPECT_SCRIPT = LockScript("inspect")
REVOKE_SCRIPT = LockScript("revoke", can_remove_any_holder=True)
PROBE_SCRIPT = Script("probe", _LOCK_KEY_COUNT)
EPOCH_SCRIPT = Script("epoch", key_count=1)
