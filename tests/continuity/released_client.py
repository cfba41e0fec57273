"""A program that runs the lock calls on its standard input, with the package in its `PYTHONPATH`.

Its argument is the JSON of the `Settings` keywords. Each input line is a JSON list of a command and
its arguments, and each output line is the JSON of a result.
"""

import json
import sys

import lockframework


def run_commands():
    settings = lockframework.Settings(**json.loads(sys.argv[1]))
    locks, lease = lockframework.LockContainer(settings=settings).locks(), None
    print(json.dumps(lockframework.__file__), flush=True)
    for command, *arguments in map(json.loads, sys.stdin):
        if command == "acquire":
            name, options = arguments
            lease = locks.try_acquire(name, **options)
        elif command == "release":
            lease.release()
        print(json.dumps(lease.fence if lease and lease.held else None), flush=True)


if __name__ == "__main__":
    run_commands()
