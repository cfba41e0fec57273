from concurrent.futures import ThreadPoolExecutor

from lockframework.util.signal_safe_queue import SignalSafeQueue


def test_get_returns_none_when_timeout_expires_immediately():
    assert {SignalSafeQueue().get(1e-9) for _ in range(10_000)} == {None}


def test_each_item_is_delivered_to_exactly_one_consumer():
    queue = SignalSafeQueue()
    with ThreadPoolExecutor(8) as consumers:
        futures = [consumers.submit(queue.get, 10) for _ in range(2000)]
        for item in range(2000):
            queue.put(item)
    assert sorted(future.result() for future in futures) == list(range(2000))
