"""`@locked`: runs every call of a function under a lock."""

import inspect
from collections.abc import Callable, Coroutine, Iterable
from functools import wraps
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

from lockframework.config import LockSettings
from lockframework.errors import LockTimeout
from lockframework.locks.async_service import AsyncLockService
from lockframework.locks.key_template import KeyTemplate
from lockframework.locks.service import LockService
from lockframework.locks.signatures import expand_options
from lockframework.locks.wiring import WiredContainerFinder
from lockframework.state.options import AcquireArguments
from lockframework.state.policies import PolicyResolver

P = ParamSpec("P")
R = TypeVar("R")
FunctionT = TypeVar("FunctionT", bound=Callable[..., object])

Key = str | Callable[..., str | Iterable[str]]
Service = LockService | AsyncLockService


class LockedArguments(AcquireArguments, total=False):
    """The options of `@locked`."""

    using: Service | Callable[[], Service] | None


class SkippingDecorator(Protocol):
    """The type of `locked(..., on_busy="skip")`, which adds None to the function's result."""

    @overload
    def __call__(
        self, function: Callable[P, Coroutine[object, None, R]], /
    ) -> Callable[P, Coroutine[object, None, R | None]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Callable[P, R | None]: ...


@overload
def locked(
    *keys: Key | list[Key], on_busy: Literal["raise"] = "raise", **options: Unpack[LockedArguments]
) -> Callable[[FunctionT], FunctionT]: ...
@overload
def locked(
    *keys: Key | list[Key], on_busy: Literal["skip"], **options: Unpack[LockedArguments]
) -> SkippingDecorator: ...
@expand_options(using=None)
def locked(
    *keys: Key | list[Key], on_busy: str = "raise", **options: Unpack[LockedArguments]
) -> Callable[..., object]:
    """Return a decorator that runs a function or coroutine function only under a lock.

    Args:
        *keys: Each is a template over the function's parameters, such as "order:{order.id}", or a
            callable that receives the function's arguments. Several names are acquired as by
            `LockService.lock_all`.
        on_busy: With "skip", a call returns None if the lock is busy, and `wait` defaults to 0.
            With "raise", it raises LockTimeout.
        **options: The options of `LockService.acquire`, and `using`: a lock service or a provider
            of one. Without `using`, the service comes from the wired container.

    Returns:
        The decorator. A decorated function raises the same errors as `LockService.lock`.

    Raises:
        TypeError: A key or an option is invalid, or the function is a generator function.
        ValueError: An option is out of range, or a template field names no parameter.
    """
    flat_keys = [key for item in keys for key in (item if isinstance(item, list) else [item])]
    if not flat_keys or not all(isinstance(key, str) or callable(key) for key in flat_keys):
        raise TypeError('@locked needs a key, as in @locked("order:{order_id}")')
    if on_busy not in ("raise", "skip"):
        raise ValueError(f'on_busy must be "raise" or "skip", not {on_busy!r}')
    using = options.pop("using", None)
    if on_busy == "skip":
        options.setdefault("wait", 0)
    # An invalid option must fail at import, not when a scheduled job first runs.
    PolicyResolver(LockSettings()).resolve_options("any", options)
    skipped_errors = LockTimeout if on_busy == "skip" else ()

    def decorate_function(function: Callable[..., Any]) -> Callable[..., object]:
        _validate_decorated_function(function)
        factory = _ContextManagerFactory(function, flat_keys, options, using)

        @wraps(function)
        def call_sync(*args: Any, **kwargs: Any) -> object:
            context_manager, has_entered = factory.create_context_manager(args, kwargs), False
            try:
                with context_manager:
                    has_entered = True
                    return _reject_coroutine_result(function(*args, **kwargs))
            except skipped_errors:
                if has_entered:  # The function itself timed out, on another lock.
                    raise
                return None

        @wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> object:
            context_manager, has_entered = factory.create_context_manager(args, kwargs), False
            try:
                async with context_manager:
                    has_entered = True
                    return await function(*args, **kwargs)
            except skipped_errors:
                if has_entered:
                    raise
                return None

        return call_async if factory.is_async else call_sync

    return decorate_function


class _ContextManagerFactory:
    """Selects the service and the lock names for each call of one decorated function."""

    def __init__(
        self,
        function: Callable[..., object],
        keys: list[Key],
        options: AcquireArguments,
        using: Service | Callable[[], Service] | None,
    ) -> None:
        self.is_async = inspect.iscoroutinefunction(function)
        self._function = function
        self._keys = [KeyTemplate(key, function) if isinstance(key, str) else key for key in keys]
        self._options: dict[str, Any] = dict(options)
        self._shared: bool = self._options.pop("shared", False)
        self._limit: int | None = self._options.pop("limit", None)
        self._service_source = WiredContainerFinder(function) if using is None else using

    def create_context_manager(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return the sync or async context manager that locks this call's names."""
        service = self._get_service()
        names: list[str] = []
        for key in self._keys:
            result = key(*args, **kwargs)
            is_single_name = isinstance(result, str) or not isinstance(result, Iterable)
            names += [result] if is_single_name else result  # type: ignore[list-item]
        if len(names) != 1:
            return service.lock_all(names, shared=self._shared, limit=self._limit, **self._options)
        if self._limit is not None:
            return service.semaphore(names[0], self._limit, **self._options)
        if self._shared:
            return service.read(names[0], **self._options)
        return service.lock(names[0], **self._options)

    def _get_service(self) -> Service:
        service: Service
        if isinstance(source := self._service_source, WiredContainerFinder):
            container = source.find_container()
            service = container.async_locks() if self.is_async else container.locks()
        else:
            service = source() if callable(source) else source
        expected_type = AsyncLockService if self.is_async else LockService
        if not isinstance(service, expected_type):
            raise TypeError(
                f"@locked on {self._function.__qualname__} needs a {expected_type.__name__}, "
                f"not {type(service).__name__}"
            )
        return service


def _validate_decorated_function(function: object) -> None:
    if isinstance(function, type | staticmethod | classmethod) or not callable(function):
        raise TypeError(
            '@locked takes a key and then a function: write @locked("key"), '
            "below any @staticmethod or @classmethod"
        )
    unwrapped = inspect.unwrap(function)
    if inspect.isgeneratorfunction(unwrapped) or inspect.isasyncgenfunction(unwrapped):
        raise TypeError(
            f"@locked cannot guard the generator {unwrapped.__qualname__}, whose body runs after "
            "the call has returned: use `with locks.lock(...)` inside it"
        )


def _reject_coroutine_result(result: object) -> object:
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(
            f"{result.__qualname__} would run after its lock is released: "
            "put @locked directly on the `async def`"
        )
    return result
