"""The imitations differ from plain Redis as their profiles state, so the other tests can fail."""

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry


@pytest.fixture(params=[2, 3])
def proxy_client(request, service):
    options = {"port": service.proxy.port, "protocol": request.param}
    with redis.Redis(**service.primary.redis | options, retry=Retry(NoBackoff(), 0)) as client:
        yield client


@pytest.mark.parametrize("service", ["elasticache_serverless"], indirect=True)
def test_proxy_edits_info_and_keeps_rejected_command_in_pipeline_order(proxy_client):
    large_value = b"\r\n-ERR x" * 50_000
    pipeline = proxy_client.pipeline(transaction=False)
    pipeline.echo(large_value).wait(0, 1).info().exists("a", "b").get("a")
    echo, wait_error, info, slot_error, value = pipeline.execute(raise_on_error=False)
    assert (echo, value) == (large_value, None)
    assert "unknown command 'wait'" in str(wait_error)
    assert not int(info["run_id"])
    assert not {"maxmemory", "maxmemory_policy", "used_memory"} & set(info)
    assert isinstance(slot_error, redis.exceptions.ClusterCrossSlotError)


@pytest.mark.parametrize(
    ("service", "script", "expected_error"),
    [
        ("azure_redis_6", "redis.call('SET', KEYS[1], 1, 'GET')", "syntax error"),
        ("azure_redis_6", "redis.call('ZADD', KEYS[1], 'GT', 1, 'a')", "syntax error"),
        ("azure_redis_6", "return redis.pcall('ZMSCORE', KEYS[1], 'a')", "Unknown Redis command"),
        ("alibaba_proxy", "local call = redis.call", "literal string"),
        ("alibaba_proxy", "redis.call(ARGV[1], KEYS[1])", "literal string"),
        ("alibaba_proxy", "local key = KEYS[1] redis.call('GET', key)", "KEYS array"),
        ("dragonfly", "return redis.call('TIME')[1] * 1e6", "float"),
    ],
    indirect=["service"],
)
def test_service_rejects_unsupported_script(proxy_client, script, expected_error):
    with pytest.raises(redis.ResponseError, match=expected_error):
        proxy_client.eval(script, 1, "a")
    assert proxy_client.eval("return redis.call('EXISTS', KEYS[1])", 1, "a") == 0


@pytest.mark.parametrize("service", ["hidden_subscribers"], indirect=True)
def test_script_sees_no_subscribers(proxy_client):
    with proxy_client.pubsub() as subscriber:
        subscriber.subscribe("a")
        assert subscriber.get_message(timeout=10)
        assert proxy_client.eval("return redis.call('PUBSUB', 'NUMSUB', 'a')[2]", 0) == 0
        assert proxy_client.pubsub_numsub("a") == [(b"a", 1)]


@pytest.mark.parametrize("service", ["memorystore"], indirect=True)
def test_evict_keys_evicts_only_keys_with_ttl(service, proxy_client, prefix):
    proxy_client.set(prefix + "volatile", 1, ex=60)
    proxy_client.set(prefix + "persistent", 1)
    assert service.evict_keys()
    assert proxy_client.mget(prefix + "volatile", prefix + "persistent") == [None, b"1"]
