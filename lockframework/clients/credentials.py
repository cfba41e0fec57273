"""Shares one registration with a `StreamingCredentialProvider` among all connections."""

from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import Any

from redis import CredentialProvider
from redis.auth.token import SimpleToken, TokenInterface
from redis.credentials import StreamingCredentialProvider

from lockframework.clients.connection_group import ConnectionGroup
from lockframework.util.background import run_in_background
from lockframework.util.log import logger


def hide_streaming_interface(provider: CredentialProvider) -> CredentialProvider:
    """Return a provider with which redis-py registers no callback.

    A streaming provider often stores one callback, which each pool and subscription would replace.
    """
    is_streaming = isinstance(provider, StreamingCredentialProvider)
    return _NonStreamingProvider(provider) if is_streaming else provider


class TokenDispatcher:
    """Passes each new token to the pooled connections of `group`, and calls `on_token`."""

    def __init__(self, group: ConnectionGroup, on_token: Callable[[], None]) -> None:
        self._group = group
        self._on_token = on_token
        self._providers: list[CredentialProvider] = []

    def register_with_provider(self, provider: CredentialProvider | None) -> None:
        """Register the callbacks, if `provider` streams tokens and does not have them yet."""
        if isinstance(provider, StreamingCredentialProvider) and provider not in self._providers:
            self._providers.append(provider)
            untyped_provider: Any = provider  # redis-py declares that the callbacks return None.
            untyped_provider.on_next(partial(self._handle_token, provider))
            untyped_provider.on_error(_log_provider_error)

    def _handle_token(self, provider: CredentialProvider, token: object) -> Awaitable[None]:
        # The provider may call this method on an event loop, or while it holds its own mutex.
        run_in_background("connect", self._dispatch_token, provider, token)
        return _CompletedAwaitable()

    def _dispatch_token(self, provider: CredentialProvider, token: object) -> None:
        try:
            self._group.reauthenticate_connections(_resolve_token(provider, token))
        except Exception as error:
            _log_provider_error(error)
        self._on_token()


def _log_provider_error(error: Exception) -> Awaitable[None]:
    # The error's text may contain a secret.
    logger.warning("The credential provider failed to renew a token: %s", type(error).__name__)
    return _CompletedAwaitable()


def _resolve_token(provider: CredentialProvider, token: object) -> TokenInterface:
    """Return a token whose `oid` claim is the username, which is the form that redis-py sends.

    A provider may pass any object to its callback. Then this function calls `get_credentials`,
    which may block.
    """
    if isinstance(token, TokenInterface) and token.try_get("oid"):
        return token
    *usernames, password = provider.get_credentials()
    return SimpleToken(password, -1, 0, {"oid": usernames[0] if usernames else "default"})


class _NonStreamingProvider(CredentialProvider):
    def __init__(self, provider: CredentialProvider) -> None:
        self._provider = provider

    def get_credentials(self) -> tuple[str] | tuple[str, str]:
        return self._provider.get_credentials()

    async def get_credentials_async(self) -> tuple[str] | tuple[str, str]:
        return await self._provider.get_credentials_async()


class _CompletedAwaitable:
    """The result of a callback. A provider awaits it only if an asyncio client used it first."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()
