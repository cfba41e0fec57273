"""Prints the public names and signatures, in the format of `snapshot.txt`."""

import dataclasses
import inspect

from pydantic import BaseModel

import lockframework
from lockframework import config, events, template, testing

EXPORTED_NAMES = {
    lockframework: lockframework.__all__,
    config: config.__all__,
    template: template.__all__,
    events: ["Acquired", "Lost", "Released", "TimedOut"],
    testing: ["LockFaults", "isolate_locks", "lock_container", "lock_faults", "lock_server"],
}

# Applications receive instances of the other classes, so those constructors are internal.
CONSTRUCTED_BY_APPLICATIONS = {
    "AsyncRedisTemplate",
    "JsonSerializer",
    "RedisTemplate",
    "TimestampLockService",
}


def format_signature(function):
    """Omit annotations, which can be refined without breaking a caller."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()
    ]
    prefix = " async" if inspect.iscoroutinefunction(function) else ""
    return f"{inspect.Signature(parameters)}{prefix}"


def list_field_names(cls):
    if issubclass(cls, BaseModel):
        return list(cls.model_fields)
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(inspect.get_annotations(cls))


def is_own_class(cls):
    return cls.__module__.startswith("lockframework")


def describe_class(path, cls):
    if issubclass(cls, Exception):
        yield f"{path} extends {cls.__base__.__name__}"
    if cls.__name__ in CONSTRUCTED_BY_APPLICATIONS:
        yield path + format_signature(cls)
    member_names = {name for base in filter(is_own_class, cls.__mro__) for name in vars(base)}
    for name in member_names.union(list_field_names(cls)):
        member = getattr(cls, name, None)
        is_protocol_method = name in ("__enter__", "__aenter__", "__bool__")
        if is_protocol_method or not name.startswith(("_", "model_", "settings_customise")):
            yield f"{path}.{name}{format_signature(member) if inspect.isroutine(member) else ''}"


def describe_public_api():
    lines = set()
    for module, names in EXPORTED_NAMES.items():
        for name in names:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            lines.add(path + format_signature(value) if inspect.isfunction(value) else path)
            if inspect.isclass(value):
                lines.update(describe_class(path, value))
    return sorted(lines)


if __name__ == "__main__":
    print(*describe_public_api(), sep="\n")
