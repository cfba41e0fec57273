"""`host` names one address that rejects a command whose keys are in different slots."""

import pytest

from lockframework import StaleFence
from tests.support import wait_until
from tests.support.topologies import ClusterNode


@pytest.fixture(scope="module")
def sharded_server(require_cluster_support):
    with ClusterNode() as server:
        server.run_cluster_command("ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: b"cluster_state:ok" in server.run_cluster_command("INFO"))
        yield server


@pytest.mark.parametrize("key_format", ["{}", "{{{}}}:total", "{{}}{}"])
@pytest.mark.parametrize("prefix", ["lock:", "{locks}:"])
def test_new_and_used_templates_share_highest_fence(
    create_template, sharded_server, key, key_format, prefix
):
    used_template = create_template(sharded_server.redis)
    used_template.set(f"{key}:other", 0, fence=1)
    key = key_format.format(key)
    used_template.set(key, "value", fence=5)
    with pytest.raises(StaleFence):
        create_template(sharded_server.redis).set(key, "stale", fence=4)
    assert create_template(sharded_server.redis).get(key, fence=6) == "value"
    with pytest.raises(StaleFence):
        used_template.get(key, fence=5)


def test_multi_get_and_delete_accept_keys_of_different_slots(create_template, sharded_server, key):
    template = create_template(sharded_server.redis)
    keys = [f"{{a}}{key}", f"{{b}}{key}", f"{{a}}{key}:2"]
    for index, item_key in enumerate(keys):
        template.set(item_key, index)
    assert template.multi_get([*keys, key, keys[1]]) == [0, 1, 2, None, 1]
    assert template.delete(*keys, key) == 3
    assert template.multi_get(keys) == [None] * 3


def test_transaction_works_within_one_slot_and_names_the_fix_otherwise(
    create_template, sharded_server, key
):
    def increment_keys(*keys):
        return lambda transaction: [transaction.increment(item_key) for item_key in keys]

    template = create_template(sharded_server.redis)
    first, second, other = f"{{a}}{key}", f"{{a}}{key}:2", f"{{b}}{key}"
    for watched_keys in [first, other], [first]:
        with pytest.raises(ValueError, match=r"sharded .*\{b\}.*one hash tag"):
            template.transaction(watched_keys, increment_keys(first, other))
    template.transaction([first], increment_keys(first, second))
    assert template.multi_get([first, second, other]) == [1, 1, None]
