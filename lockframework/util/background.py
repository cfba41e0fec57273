"""Runs a blocking network call on a thread of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def run_in_background(thread_name: str, function: Callable[..., T], *args: object) -> Future[T]:
    """Call `function(*args)` on a new daemon thread, and return the future of its result.

    A ThreadPoolExecutor would delay the process exit, and rejects work once the exit has begun.
    """
    future: Future[T] = Future()

    def run_function() -> None:
        try:
            result = function(*args)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    thread = threading.Thread(target=run_function, name=f"lockframework-{thread_name}", daemon=True)
    try:
        thread.start()
    except RuntimeError as error:  # The process has reached its thread limit.
        future.set_exception(error)
    return future
