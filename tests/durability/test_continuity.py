"""One test case for each way in which an epoch continues or breaks."""

import pytest

from lockframework.durability.continuity import ServerReading, find_break, find_restart_time_us
from lockframework.durability.server_info import ReplicaInfo, parse_server_info
from lockframework.protocol.epoch import Epoch, EpochCause, decode_epoch, encode_epoch

NOW_US = 100_000_000
EPOCH = Epoch("first", "a", "", "", EpochCause.FLUSH, 0, False, 0, 0)
GUARDED_EPOCH = EPOCH._replace(is_guarded=True)


def create_reading(epoch, has_marker=False, **fields):
    fields = {"run_id": "a", "maxmemory": 0, "maxmemory_policy": "noeviction"} | fields
    reply = "".join(f"\n{name}:{value}\r" for name, value in fields.items()).encode()
    info = parse_server_info(reply) if fields["run_id"] else None
    return ServerReading(info, epoch, has_marker, "", NOW_US, 0.0)


CASES = {
    "same process": (create_reading(EPOCH), None),
    "flush": (create_reading(None, has_marker=True), EpochCause.FLUSH),
    "empty server": (create_reading(None, run_id="b"), EpochCause.RESTART),
    "empty server with AOF": (create_reading(None, run_id="b", aof_enabled=1), EpochCause.RESTART),
    "other recovered server": (create_reading(None, True, run_id="b"), EpochCause.RESTART),
    "restart from RDB": (create_reading(EPOCH, run_id="b"), EpochCause.RESTART),
    "restart with AOF": (
        create_reading(EPOCH, run_id="b", aof_enabled=1),
        EpochCause.POSSIBLE_LOSS,
    ),
    "promotion": (create_reading(EPOCH, run_id="b", master_replid2="1"), EpochCause.POSSIBLE_LOSS),
    "promotion without record": (
        create_reading(None, master_replid2="1"),
        EpochCause.POSSIBLE_LOSS,
    ),
    "promotion of the same process": (
        create_reading(EPOCH, master_replid2="1"),
        EpochCause.POSSIBLE_LOSS,
    ),
    "replicated primary restarts from RDB": (
        create_reading(EPOCH, run_id="b", master_replid2="1", total_net_repl_input_bytes=0),
        EpochCause.RESTART,
    ),
    "promotion of the same process without a sync": (
        create_reading(EPOCH, master_replid2="1", total_net_repl_input_bytes=0),
        EpochCause.POSSIBLE_LOSS,
    ),
    "no INFO, with marker that Redis 6 has copied": (
        create_reading(GUARDED_EPOCH._replace(interpreter_id="other"), True, run_id=""),
        EpochCause.POSSIBLE_LOSS,
    ),
    "past epoch": (create_reading(EPOCH._replace(id="past")), EpochCause.POSSIBLE_LOSS),
    "eviction switched on": (
        create_reading(EPOCH, maxmemory=1, maxmemory_policy="volatile-lru"),
        EpochCause.POSSIBLE_LOSS,
    ),
    "no INFO, with marker": (create_reading(GUARDED_EPOCH, True, run_id=""), None),
    "no INFO, no marker": (create_reading(GUARDED_EPOCH, run_id=""), EpochCause.POSSIBLE_LOSS),
    "run id of zeros, no marker": (
        create_reading(EPOCH._replace(run_id=""), run_id="000", aof_enabled=1),
        EpochCause.POSSIBLE_LOSS,
    ),
}


@pytest.mark.parametrize(("reading", "expected_cause"), CASES.values(), ids=CASES)
def test_break_cause(reading, expected_cause):
    assert find_break(reading, EPOCH, ["past"]) is expected_cause


def test_restart_is_proved_only_by_client_that_knew_another_process():
    new_epoch = Epoch("second", "b", "", "", EpochCause.RESTART, NOW_US, False, 0, 0)
    reading = create_reading(new_epoch, run_id="b", uptime_in_seconds=11)
    assert find_restart_time_us(reading, new_epoch, EPOCH) == NOW_US - 10_000_000
    assert not find_restart_time_us(reading, new_epoch, None)
    assert not find_restart_time_us(reading, new_epoch, EPOCH._replace(run_id="b"))


def test_epoch_record_format():
    epoch = Epoch("id", "", "p", "i", EpochCause.POSSIBLE_LOSS, 1, True, 2, 3)
    assert encode_epoch(epoch) == b"id  p i possible-loss 1 1 2 3"
    assert decode_epoch(b"id  p i possible-loss 1 1 2 3 later-field") == epoch
    assert [decode_epoch(record) for record in (b"", b"id", b"\xff")] == [None] * 3


@pytest.mark.parametrize("line", ["", "slave0:ip=h,port=1,state=stable_sync,lag=900"])
def test_replica_with_unknown_line_counts_as_responsive(line):
    info = parse_server_info(f"\nconnected_slaves:1\r\n{line}\r\n".encode())
    assert info.replication.online_replicas == (ReplicaInfo(offset=1, lag=0),)
