"""The FastAPI, Flask and Celery samples, each under its production server."""

import importlib
import inspect
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import httpx
import pytest
from fastapi import FastAPI
from fastapi.routing import APIRoute

from tests.support import wait_until


def send_in_parallel(requests):
    with ThreadPoolExecutor(16) as executor:
        return list(executor.map(lambda request: request(), requests))


def retry_while_busy(request):
    while (response := request()).status_code == 409:
        pass
    return response


def test_fastapi_sample_is_consistent_under_two_uvicorn_workers(start_sample, sandbox, http_client):
    """The scenarios share one test, because starting the workers takes longer than the checks."""
    process = start_sample("fastapi_shop", PORT=str(http_client.base_url.port))
    locks = sandbox.locks()
    process.wait_for_output("Application startup complete", min_count=2)
    wait_until(lambda: is_listening(http_client))
    assert http_client.get("/ready").status_code == 200

    assert_stock_is_not_oversold(http_client, locks)
    assert_dependencies_release_locks(http_client, locks)

    output = process.terminate_and_wait()
    assert output.count("Application shutdown complete") == 2
    assert [line for line in output.splitlines() if not line.startswith("INFO:")] == []


def is_listening(http_client):
    with suppress(httpx.ConnectError):
        return http_client.get("/")


def assert_stock_is_not_oversold(http_client, locks):
    buy_lamp, purchases, worker_pids = partial(http_client.post, "/buy/lamp"), [], set()
    http_client.put("/stock/lamp", params={"quantity": 25}).raise_for_status()

    def add_buyer_and_check_queue():
        if len(purchases) < 200:
            purchases.append(executor.submit(retry_while_busy, buy_lamp))
        worker_pids.update(waiter.pid for waiter in locks.inspect("sku:lamp").queue)
        return len(worker_pids) == 2 and len(purchases) >= 40

    with ThreadPoolExecutor(40) as executor, locks.lock("sku:lamp"):
        assert buy_lamp().status_code == 409
        wait_until(add_buyer_and_check_queue, 30)
    responses = [purchase.result() for purchase in purchases]
    assert {response.status_code for response in responses} == {200, 410}
    assert sorted(response.json()["left"] for response in responses if response.is_success) == list(
        range(25)
    )


def assert_dependencies_release_locks(http_client, locks):
    def add_item(sku):
        return http_client.post("/carts/1/items", params={"sku": sku})

    check_out_cart = partial(http_client.post, "/carts/1/checkout")
    send_invalid_request = partial(http_client.post, "/carts/1/items")
    for request, expected_status in [
        (check_out_cart, 400),
        (partial(add_item, "lamp"), 200),
        (partial(add_item, "lamp"), 400),
        (send_invalid_request, 422),
        (check_out_cart, 200),
    ]:
        assert request().status_code == expected_status
        assert locks.inspect("cart:1").kind == "free"
    with locks.lock("cart:1"):
        assert check_out_cart().status_code == 409

    # Pool threads are reused while a lease is held, and must not be treated as its holder.
    requests = [
        request for sku in range(30) for request in (partial(add_item, sku), check_out_cart)
    ]
    responses = send_in_parallel(partial(retry_while_busy, request) for request in requests)
    checkouts = [*responses[1::2], check_out_cart()]
    purchased_skus = [
        int(sku) for response in checkouts if response.is_success for sku in response.json()
    ]
    assert sorted(purchased_skus) == list(range(30))
    assert locks.inspect("cart:1").kind == "free"


def test_locked_does_not_change_openapi_schema(sandbox):
    app, unlocked_app = importlib.import_module("fastapi_shop").app, FastAPI()
    # Some FastAPI versions register their documentation pages as APIRoute objects too.
    routes = [
        route for route in app.routes if isinstance(route, APIRoute) and route.include_in_schema
    ]
    for route in routes:
        unlocked_app.add_api_route(
            route.path, inspect.unwrap(route.endpoint), methods=route.methods
        )
    assert sum(hasattr(route.endpoint, "__wrapped__") for route in routes) == 2
    assert app.openapi() == unlocked_app.openapi()


@pytest.mark.parametrize(("worker_class", "expected_waiter_count"), [("sync", 2), ("gevent", 16)])
def test_flask_sample_locks_and_renews_under_gunicorn_preload(
    start_sample, sandbox, http_client, worker_class, expected_waiter_count
):
    bind_option = f"--bind={http_client.base_url.host}:{http_client.base_url.port}"
    # The pool is smaller than the number of requests, so greenlets also wait for connections.
    process = start_sample(
        "flask_wallet", bind_option, "-k", worker_class, SPRING_REDIS_POOL_MAX_ACTIVE="2"
    )
    locks = sandbox.locks()
    process.wait_for_output("Booting worker", min_count=2)

    with ThreadPoolExecutor(16) as executor:
        with locks.lock("wallet:7"):
            deposits = [
                executor.submit(http_client.post, "/wallets/7/deposit/1") for _ in range(48)
            ]
            wait_until(lambda: len(locks.inspect("wallet:7").queue) == expected_waiter_count)
        balances = [deposit.result().raise_for_status().json()["balance"] for deposit in deposits]
        assert sorted(balances) == list(range(1, 49))

        slow_request = executor.submit(http_client.post, "/statements")
        holder = wait_until(lambda: locks.leader("statements"))
        assert http_client.post("/statements").status_code == 409
        holder_after_ttl = wait_until(
            lambda: (
                (current_holder := locks.leader("statements"))
                and current_holder.age > 1.1
                and current_holder
            )
        )
        assert holder_after_ttl.fence == holder.fence
        assert slow_request.result().status_code == 200

    assert "Traceback" not in process.terminate_and_wait()


def test_celery_task_runs_never_overlap(start_sample):
    worker = start_sample("celery_catalog")
    worker.wait_for_output("import finished", min_count=3)
    output = worker.terminate_and_wait()
    steps = re.findall(r"import (started|finished)", output)
    assert steps == ["started", "finished"] * (len(steps) // 2)
    importing_workers, skipping_workers = (
        set(re.findall(rf"(ForkPoolWorker-\d+).* succeeded in .*: {result}", output))
        for result in ("'imported'", "None")
    )
    assert importing_workers and skipping_workers and len(importing_workers | skipping_workers) > 1
    assert "Traceback" not in output
