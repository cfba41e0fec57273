"""Checks the text of every script for what Redis 6.0, Lua 5.4 or a proxy would reject."""

import re
from importlib.resources import files

import pytest

from lockframework.protocol import scripts

# The commands of Redis 6.0 that scripts use, with the options that they have in that version.
KEY_COMMAND_OPTIONS = {
    "DEL": "",
    "EXISTS": "",
    "GET": "",
    "HKEYS": "",
    "PEXPIRE": "",
    "PEXPIREAT": "",
    "PTTL": "",
    "SET": "EX PX NX XX KEEPTTL",
    "TYPE": "",
    "ZADD": "NX XX CH INCR",
    "ZCARD": "",
    "ZRANGE": "WITHSCORES",
    "ZRANGEBYSCORE": "WITHSCORES LIMIT",
    "ZREM": "",
    "ZREMRANGEBYSCORE": "",
    "ZSCORE": "",
}
MULTI_KEY_COMMANDS = {"DEL", "EXISTS"}
# Only a Cluster, which needs Redis 7, uses SPUBLISH.
KEYLESS_COMMANDS = {"TIME", "PUBLISH", "PUBSUB", "SPUBLISH"}
FORBIDDEN_PATTERNS = {
    "an indirect call": r"\bredis\b(?!\.(call\(|pcall\(|sha1hex\(|REDIS_VERSION_NUM))",
    "a computed key": r"\bKEYS\b(?!\[\d+\])",
    "the global unpack": r"(?<!table\.)(?<!table\.unpack or )\bunpack\b",
    "a float literal": r"\b\d+(\.\d|[eE][-+]?\d)",
    "a float operator": r"/|\^",
}


def list_scripts():
    """Yield the source and the key count of every script."""
    yield pytest.param(
        files("lockframework.template").joinpath("fenced.lua").read_bytes(), 2, id="fenced"
    )
    for name, script in vars(scripts).items():
        if isinstance(script, scripts.Script):
            for suffix, variant in ("", script), ("-guarded", script.guarded_variant):
                if variant:
                    yield pytest.param(
                        variant.source, int(variant.eval_command[2]), id=name + suffix
                    )


def parse_calls(code):
    """Yield the arguments of each `redis.call` and `redis.pcall`, without nested parentheses."""
    for call in re.finditer(r"redis\.p?call\(", code):
        depth, arguments = 0, ""
        for character in code[call.end() :]:
            depth += (character == "(") - (character == ")")
            if depth < 0:
                break
            if depth == 0:
                arguments += character
        yield [argument.strip() for argument in arguments.split(",")]


def find_violations(source, key_count):
    code = re.sub(r"--.*", "", source.decode())
    # A division is permitted only as the argument of math.floor, which returns an integer.
    expressions = re.sub(r"math\.floor\([\w()]+ / \d+\)|'[^'\n]*'", "", code)
    violations = [
        name for name, pattern in FORBIDDEN_PATTERNS.items() if re.search(pattern, expressions)
    ]
    valid_keys = {f"KEYS[{index}]" for index in range(1, key_count + 1)}
    for command_literal, *arguments in parse_calls(code):
        command = command_literal[1:-1] if re.fullmatch(r"'\w+'", command_literal) else None
        if command in KEYLESS_COMMANDS:
            continue
        if command not in KEY_COMMAND_OPTIONS:
            violations.append(f"the command {command_literal}")
            continue
        keys = arguments if command in MULTI_KEY_COMMANDS else arguments[:1]
        violations += [f"the key {key}" for key in keys if key not in valid_keys]
        options = re.findall(r"'([A-Za-z]+)'", " ".join(arguments))
        valid_options = KEY_COMMAND_OPTIONS[command].split()
        violations += [f"{command} {option}" for option in options if option not in valid_options]
        violations += [f"the number {argument}" for argument in arguments if argument.isdigit()]
    return violations


@pytest.mark.parametrize(("source", "key_count"), list(list_scripts()))
def test_script_is_portable(source, key_count):
    assert find_violations(source, key_count) == []


@pytest.mark.parametrize(
    ("source", "expected_violation"),
    [
        (b"local call = redis.call", "an indirect call"),
        (b"redis.pcall(command, KEYS[1])", "the command command"),
        (b"redis.call('ZMSCORE', KEYS[1], id)", "the command 'ZMSCORE'"),
        (b"redis.call('SET', KEYS[1], format_integer(fence), 'GET')", "SET GET"),
        (b"redis.call('ZADD', KEYS[1], 'GT', score, id)", "ZADD GT"),
        (b"redis.call('EXISTS', KEYS[1], queue_key)", "the key queue_key"),
        (b"redis.call('GET', KEYS[2])", "the key KEYS[2]"),
        (b"redis.call('PEXPIRE', KEYS[1], 1000)", "the number 1000"),
        (b"return KEYS[index]", "a computed key"),
        (b"local id = unpack(ARGV)", "the global unpack"),
        (b"return seconds * 1e6", "a float literal"),
        (b"return member_count / 2", "a float operator"),
    ],
)
def test_violation_is_detected(source, expected_violation):
    assert find_violations(source, key_count=1) == [expected_violation]
