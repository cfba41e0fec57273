"""Prints docs/api.md, which griffe2md renders from the docstrings of the public API."""

import re

import griffe
from griffe2md import render_object_docs

# Each section lists import paths. An application does not import the option dicts or the fixture
# values, so those have their internal paths.
SECTIONS = {
    "Container": ["LockContainer"],
    "Lock services": [
        "LockService",
        "AsyncLockService",
        "state.options.LockArguments",
        "state.options.AcquireArguments",
        "locked",
        "current_lease",
        "TimestampLockService",
    ],
    "Leases and candidates": ["Lease", "AsyncLease", "Candidate", "AsyncCandidate"],
    "Results": ["LockInfo", "Holder", "protocol.lock_info.Waiter", "Health"],
    "Exceptions": [
        "LockError",
        "LockTimeout",
        "LockUnavailable",
        "LockLost",
        "StaleFence",
        "ConfigError",
    ],
    "Events": [
        f"events.{name}" for name in ("LockEvent", "Acquired", "TimedOut", "Released", "Lost")
    ],
    "Templates": ["template.*"],
    "Settings and loading": ["config.*"],
    "pytest plugin": ["testing.*"],
}
# Applications construct only these classes; they receive instances of the others.
CLASSES_WITH_PUBLIC_CONSTRUCTOR = {"RedisTemplate", "AsyncRedisTemplate", "JsonSerializer"}
RENDER_OPTIONS = {
    "heading_level": 3,
    "members_order": "source",
    "show_bases": False,
    "show_if_no_docstring": False,
    "show_object_full_path": False,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "show_signature_annotations": True,
    "summary": False,
    "line_length": 100,
}


def render_object(documented_object: griffe.Object | griffe.Alias) -> str:
    """Return the Markdown for one class or function."""
    has_constructor = documented_object.name in CLASSES_WITH_PUBLIC_CONSTRUCTOR
    options = RENDER_OPTIONS | {"merge_init_into_class": has_constructor}
    markdown = render_object_docs(documented_object, options, format_md=True)
    # The cross-references assume a documentation site, so they would be broken links here.
    return re.sub(r"\[([^\[\]]+)\]\(#[^)]*\)", r"\1", markdown)


def main() -> None:
    """Print the whole page."""
    package = griffe.load("lockframework", docstring_parser="google", search_paths=["."])
    print("# API reference\n\n`make api` generates this page from the docstrings.")
    for title, paths in SECTIONS.items():
        print(f"\n## {title}")
        for path in paths:
            if path.endswith(".*"):
                module = package[path.removesuffix(".*")]
                documented_objects = [module[str(name)] for name in module.exports]
            else:
                documented_objects = [package[path]]
            for documented_object in documented_objects:
                print(f"\n{render_object(documented_object).strip()}")


if __name__ == "__main__":
    main()
