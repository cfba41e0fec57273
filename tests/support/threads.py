"""Runs a blocking call beside the test."""

import threading
from concurrent.futures import Future


def run_in_thread(function, *args, **options):
    """Call `function` in a daemon thread and return the future of its result.

    Unlike an executor's worker, a blocked daemon thread cannot prevent a failed test from exiting.
    """
    future = Future()

    def call_function():
        try:
            future.set_result(function(*args, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call_function, daemon=True).start()
    return future
