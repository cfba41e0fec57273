"""A server that temporarily replies with BUSY errors."""

import pytest
from redis import ResponseError

from lockframework import LockUnavailable
from lockframework.transport.resp_socket import pack_command
from tests.production.lock_helpers import assert_hand_off_works
from tests.support import wait_until
from tests.support.threads import run_in_thread

BUSY_ERROR_REQUEST = pack_command(
    (b"EVAL", b"return {err = 'BUSY Redis is busy running a script'}", 0)
)


@pytest.mark.parametrize(
    "handshake_settings", [{}, {"database": 1}, {"client_name": "shop"}], ids=str
)
def test_new_client_retries_until_slow_script_ends(create_service, server, handshake_settings):
    server.admin.config_set("lua-time-limit", 10)
    slow_script = run_in_thread(
        server.create_client(socket_timeout=None).eval, "while true do end", 0
    )

    def is_server_busy():
        try:
            server.admin.exists("a")
        except ResponseError:
            return True

    wait_until(is_server_busy)
    locks = create_service(server.redis | handshake_settings)
    with pytest.raises(LockUnavailable, match="BUSY"):
        locks.acquire("a", wait=0)
    attempt = run_in_thread(locks.acquire, "a", wait=30)
    with pytest.raises(LockUnavailable, match="BUSY"):
        locks.acquire("b", wait=0.3)
    assert not attempt.done()

    server.admin.script_kill()
    assert isinstance(slow_script.exception(10), ResponseError)
    attempt.result(10).release()


def test_restart_is_detected_after_info_fails_with_busy(create_service, server, monkeypatch):
    """Redis rarely becomes busy mid-pipeline, so a script that returns BUSY replaces INFO."""
    locks = create_service(server.redis)
    assert_hand_off_works(locks)
    with monkeypatch.context() as patch:
        patch.setattr("lockframework.transport.server_check.INFO_COMMAND", BUSY_ERROR_REQUEST)
        server.restart()
        for _ in range(2):
            with pytest.raises(LockUnavailable, match="BUSY"):
                locks.acquire("a", wait=0)
    with pytest.raises(LockUnavailable, match="restarted"):
        locks.acquire("a", wait=0)
