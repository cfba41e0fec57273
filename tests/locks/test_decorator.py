"""The `@locked` decorator."""

import asyncio
import contextlib
import functools
import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from dependency_injector.wiring import Provide, inject

from lockframework import ConfigError, LockContainer, LockTimeout, current_lease, locked


@pytest.fixture(params=["function", "coroutine"])
def wired_locked(request, container):
    """Return a variant of `locked` that wires this module.

    The decorated function is called synchronously in both runtimes.
    """

    def create_decorator(*keys, **options):
        def decorate_function(function):
            async def async_function(*args, **kwargs):
                return function(*args, **kwargs)

            async_function.__signature__ = inspect.signature(function)
            locked_function = locked(*keys, **options)(
                function if request.param == "function" else async_function
            )
            container.wire(modules=[__name__])
            if request.param == "function":
                return locked_function
            return lambda *args, **kwargs: asyncio.run(locked_function(*args, **kwargs))

        return decorate_function

    return create_decorator


def test_locked_function_runs_only_while_lock_is_held(wired_locked, other_locks):
    fence_pairs = []

    @wired_locked("order:{order.id}", wait=0.05)
    def pay_order(order):
        fence_pairs.append((current_lease().fence, other_locks.inspect("order:7").holders[0].fence))
        return "paid"

    assert pay_order(SimpleNamespace(id=7)) == "paid"
    with other_locks.acquire("order:7", wait=0), pytest.raises(LockTimeout, match="order:7"):
        pay_order(SimpleNamespace(id=7))
    [(lease_fence, stored_fence)] = fence_pairs
    assert lease_fence == stored_fence


def test_concurrent_locked_calls_lose_no_update(wired_locked):
    stock = [40]

    @wired_locked("stock")
    def sell_item(_):
        remaining_count = stock[0]
        time.sleep(0.001)
        stock[0] = remaining_count - 1

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(sell_item, range(40)))
    assert stock == [0]


@pytest.mark.parametrize(
    ("key", "args", "kwargs", "expected_name"),
    [
        ("{a}:{b}:{c}", (1,), {}, "1:b:c"),
        ("{a}:{b}:{c}", (1, 2, 3, 4), {"c": 5}, "1:2:5"),
        ("{a}:{b}", (1,), {"a": "in kwargs", "b": 2}, "1:2"),
        ("{{{a[id]}}}:{b:03d}:{c!r}", ({"id": "{x}"}, 7), {}, "{{x}}:007:'c'"),
        (lambda a, b="b": f"called:{a}{b}", (1,), {"b": 2}, "called:12"),
    ],
)
def test_lock_name_is_formatted_from_call_arguments(wired_locked, key, args, kwargs, expected_name):
    @wired_locked(key)
    def get_lock_name(a, /, b="b", *rest, c="c", **extra):
        return current_lease().name

    assert get_lock_name(*args, **kwargs) == expected_name


@pytest.mark.parametrize(
    "part", [None, object(), [object()], lambda: 0, {"a", "b"}, Provide[LockContainer.locks]]
)
@pytest.mark.parametrize("key", ["k:{wrapper.part}", "k:{part}"])
def test_key_field_without_stable_string_form_raises_at_call(wired_locked, key, part):
    @wired_locked(key)
    def use_part(wrapper, part):
        pytest.fail("the body must not run")

    with pytest.raises(ValueError, match=r"part\} (is|has)"):
        use_part(SimpleNamespace(part=part), part)


@pytest.mark.parametrize("key", ["{absent}", "{}", "{0}", "{rest}", "{a:{a}}", "{a"])
def test_key_template_with_invalid_field_raises_at_decoration(key):
    with pytest.raises(ValueError, match=r"names no parameter|expected '}'"):
        locked(key)(lambda a, *rest: None)


def generator_function():
    yield


async def async_generator_function():
    yield


@pytest.mark.parametrize(
    "function",
    [
        generator_function,
        async_generator_function,
        contextlib.contextmanager(generator_function),
        staticmethod(id),
    ],
)
def test_generator_or_staticmethod_raises_at_decoration(function):
    with pytest.raises(TypeError, match=r"generator|below any @staticmethod"):
        locked("name")(function)


def test_coroutine_returned_by_sync_wrapper_raises_without_running(container):
    async def async_body():
        pytest.fail("the body must not run")

    with pytest.raises(TypeError, match="after its lock is released"):
        locked("name", using=container.locks)(functools.wraps(async_body)(lambda: async_body()))()


@pytest.mark.parametrize(
    "options", [{"on_busy": "wait"}, {"timeout": 3}, {"ttl": -1}, {"wait": "5s"}, {"limit": 0}]
)
def test_invalid_option_raises_at_decoration(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        locked("name", **options)


def test_locked_without_parentheses_raises_at_call():
    with pytest.raises(TypeError, match="takes a key and then a function"):
        locked(lambda order: pytest.fail("the body must not run"))("an order")


def test_unwired_module_raises_config_error_with_wiring_instructions():
    with pytest.raises(ConfigError, match=rf"container\.wire\(modules=\['{__name__}'\]\)"):
        locked("name")(lambda: pytest.fail("the body must not run"))()


def test_using_option_needs_no_wiring_and_rejects_wrong_service_type(container):
    assert locked("a", using=container.locks())(lambda: current_lease().name)() == "a"
    assert locked("b", using=container.locks)(lambda: current_lease().name)() == "b"
    with pytest.raises(TypeError, match="LockService, not AsyncLockService"):
        locked("c", using=container.async_locks)(lambda: pytest.fail("the body must not run"))()


@pytest.mark.parametrize(
    "decorators", [(inject, locked("sku:{sku}")), (locked("sku:{sku}"), inject)]
)
def test_locked_combines_with_inject_on_methods_in_either_order(container, decorators):
    outer_decorator, inner_decorator = decorators

    class Shop:
        @outer_decorator
        @inner_decorator
        def sell_item(self, sku: str, locks=Provide[LockContainer.locks]):
            return locks.inspect(current_lease().name).kind

        @outer_decorator
        @inner_decorator
        async def sell_item_async(self, sku: str, locks=Provide[LockContainer.async_locks]):
            return (await locks.inspect(f"sku:{sku}")).kind

    container.wire(modules=[__name__])
    assert Shop().sell_item("a") == asyncio.run(Shop().sell_item_async("a")) == "exclusive"
    assert list(inspect.signature(Shop.sell_item).parameters) == ["self", "sku", "locks"]


def test_recursive_locked_call_reenters(container):
    @locked("name", wait=0, using=container.locks)
    def collect_fences(depth):
        return {current_lease().fence} | (collect_fences(depth - 1) if depth else set())

    assert len(collect_fences(3)) == 1
    with pytest.raises(RuntimeError, match="No block is open"):
        current_lease()


@pytest.mark.parametrize(
    ("options", "expected_kind"), [({"shared": True}, "read"), ({"limit": 2}, "semaphore")]
)
def test_shared_and_limit_options_select_lock_kind(
    wired_locked, other_locks, options, expected_kind
):
    with other_locks.acquire("name", **options):
        info = wired_locked("name", wait=0, **options)(lambda: other_locks.inspect("name"))()
    assert (info.kind, len(info.holders)) == (expected_kind, 2)


@pytest.mark.parametrize("keys", [("{a}", "{b}"), (["{a}", "{b}"],), (lambda a, b: [a, b],)])
def test_multiple_keys_acquire_all_locks(wired_locked, other_locks, keys):
    @wired_locked(*keys)
    def check_fences(a, b):
        return [current_lease(name).fence == other_locks.leader(name).fence for name in (a, b)]

    assert check_fences("y", "x") == check_fences("x", "x") == [True, True]


def test_on_busy_skip_returns_none_and_propagates_lock_timeout_from_body(wired_locked, other_locks):
    @wired_locked("job", on_busy="skip")
    def run_job():
        raise LockTimeout("of another lock")

    with other_locks.acquire("job"):
        assert run_job() is None
    with pytest.raises(LockTimeout, match="another"):
        run_job()


def test_hold_at_least_prevents_second_run_after_first_client_shuts_down(
    wired_locked, container, other_locks
):
    executions = []
    wired_locked("nightly", on_busy="skip", hold_at_least=30)(lambda: executions.append("first"))()
    container.shutdown_resources()
    locked("nightly", on_busy="skip", hold_at_least=30, using=other_locks)(
        lambda: executions.append("next")
    )()
    assert executions == ["first"]
    assert 20 < other_locks.inspect("nightly").holders[0].time_left <= 30
