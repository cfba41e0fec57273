"""A `StreamingCredentialProvider` keeps every open connection authenticated."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis.auth.token import SimpleToken
from redis.credentials import StreamingCredentialProvider

from tests.clients.sync_adapter import SyncClientAdapter
from tests.production.lock_helpers import enqueue_waiter
from tests.support import Tls, wait_until


class RotatingTokenProvider(StreamingCredentialProvider):
    """Has one callback slot. Each token has its own ACL user, so a session shows its token."""

    def __init__(self, servers):
        self.callback = None
        self.error_callback = None
        self.registration_count = 0
        self._servers = servers
        self.create_user()

    def get_credentials(self):
        return self.user, self.password

    async def get_credentials_async(self):
        return self.get_credentials()

    def on_next(self, callback):
        self.callback = callback
        self.registration_count += 1

    def on_error(self, callback):
        self.error_callback = callback

    def is_streaming(self):
        return True

    def create_user(self):
        """Switch to a new user, and return its token."""
        user, password = secrets.token_hex(4), secrets.token_hex(8)
        for server in self._servers:
            server.admin.execute_command(f"ACL SETUSER {user} on >{password} ~* &* +@all")
        self.user, self.password = user, password
        return SimpleToken(password, -1, 0, {"oid": user})

    def rotate_token(self):
        """Announce a new token, and return the previous user."""
        previous_user = self.user
        self.callback(self.create_user())
        return previous_user

    def list_sessions(self, user):
        return [
            (server.port, session["id"])
            for server in self._servers
            for session in server.admin.client_list()
            if session["user"] == user
        ]

    def expire_user(self, user):
        """Wait until `user` has no session, and then delete it."""
        wait_until(lambda: not self.list_sessions(user))
        for server in self._servers:
            server.admin.acl_deluser(user)


@pytest.fixture
def create_clients(create_container, background_loop):
    """Return a function that returns a provider, and the two clients of one container."""

    def create_for_deployment(deployment, **overrides):
        provider = RotatingTokenProvider(deployment.servers)
        container = create_container(deployment.redis | overrides)
        container.credential_provider.override(provider)
        async_client = SyncClientAdapter(container.async_redis(), background_loop)
        return provider, [container.redis(), async_client]

    return create_for_deployment


def subscribe_to_channel(client, channel):
    client.exists(channel)  # An asyncio Cluster client loads its slot map at its first command.
    subscription = client.pubsub()
    subscription.subscribe(channel)
    assert subscription.get_message(timeout=5)["type"] == "subscribe"
    return subscription


def assert_sessions_survive_rotation(provider, clients, server, key):
    subscriptions = [subscribe_to_channel(client, key) for client in clients]
    for client in clients:
        client.incr(key)
    for message in b"first", b"second":
        sessions = provider.list_sessions(provider.user)
        provider.expire_user(provider.rotate_token())
        assert set(provider.list_sessions(provider.user)) <= set(sessions), "none may reconnect"
        server.admin.publish(key, message)
        for subscription in subscriptions:
            assert subscription.get_message(timeout=5)["data"] == message
    assert [client.incr(key) for client in clients] == [3, 4]
    assert provider.registration_count == 1


def test_idle_and_subscribed_connections_are_reauthenticated(create_clients, topology, key):
    assert_sessions_survive_rotation(*create_clients(topology), topology.get_primary(key), key)


def test_tls_connections_are_reauthenticated(create_clients, key):
    with Tls() as tls:
        assert_sessions_survive_rotation(*create_clients(tls), tls.server, key)


def test_connection_in_use_is_reauthenticated_after_its_command(create_clients, topology, key):
    provider, clients = create_clients(topology)
    admin = topology.get_primary(key).admin
    with ThreadPoolExecutor() as executor:
        replies = [executor.submit(client.blpop, key) for client in clients]
        wait_until(
            lambda: (
                sum(
                    entry["cmd"] == "blpop" and entry["user"] == provider.user
                    for entry in admin.client_list()
                )
                == 2
            )
        )
        idle_replies = [client.exists(key) for client in clients]
        assert idle_replies == [0, 0]  # Each pool now has an idle connection too.
        previous_user = provider.rotate_token()
        wait_until(lambda: len(provider.list_sessions(previous_user)) == 2)
        admin.rpush(key, 1, 2)
        assert {reply.result()[1] for reply in replies} == {b"1", b"2"}
    provider.expire_user(previous_user)


@pytest.mark.parametrize("protocol", [2, 3])
def test_blocked_subscriber_continues_with_new_token(create_clients, standalone, key, protocol):
    def read_next_message(subscription):
        while (message := subscription.get_message(timeout=10))["type"] != "message":
            pass
        return message["data"]

    provider, clients = create_clients(standalone, protocol=protocol)
    admin = standalone.server.admin
    with ThreadPoolExecutor() as executor:
        subscriptions = [subscribe_to_channel(client, key) for client in clients]
        messages = [executor.submit(read_next_message, item) for item in subscriptions]
        provider.expire_user(provider.rotate_token())
        wait_until(lambda: admin.pubsub_numsub(key)[0][1] == 2)
        admin.publish(key, "message")
        assert [message.result() for message in messages] == [b"message"] * 2


def test_callback_can_be_awaited_with_any_token_object(create_clients, standalone):
    async def announce_token():
        await provider.callback("not a redis-py token")

    provider, clients = create_clients(standalone)
    assert all(client.ping() for client in clients)
    previous_user = provider.user
    provider.create_user()
    asyncio.run(announce_token())
    provider.expire_user(previous_user)
    assert len(provider.list_sessions(provider.user)) == 2


def test_provider_error_is_logged_without_its_text(create_clients, standalone, caplog):
    provider, _ = create_clients(standalone)
    provider.error_callback(ValueError("secret"))
    assert "failed to renew a token: ValueError" in caplog.text
    assert "secret" not in caplog.text


def test_lease_and_queue_position_survive_rotation(create_container, topology):
    provider = RotatingTokenProvider(topology.servers)
    container = create_container(topology.redis)
    container.credential_provider.override(provider)
    locks = container.locks()
    lease = locks.acquire("a")
    first_waiter, second_waiter = enqueue_waiter(locks, "a"), enqueue_waiter(locks, "a")
    provider.expire_user(provider.rotate_token())
    lease.renew()
    lease.release()
    first_waiter.result(10).release()
    second_waiter.result(10).release()
    assert provider.registration_count == 1
