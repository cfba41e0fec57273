"""Objects that the library must not retain or substitute."""

import gc
import weakref
from enum import Enum

from redis import CredentialProvider


class FailingOnceCredentials(CredentialProvider):
    def __init__(self, password):
        self._results = iter([ConnectionError("injected failure")])
        self._password = password

    def get_credentials(self):
        if error := next(self._results, None):
            raise error
        return "default", self._password


def test_failed_connect_does_not_keep_dropped_lease_alive(standalone, create_container):
    container = create_container(standalone.redis)
    container.credential_provider.override(FailingOnceCredentials(standalone.password))
    gc.disable()  # A reference cycle would keep the lease renewed until the next collection.
    try:
        lease_ref = weakref.ref(container.locks().acquire("a"))
        assert lease_ref() is None
    finally:
        gc.enable()


def test_lease_name_is_not_an_equal_object_of_an_earlier_caller(standalone, create_container):
    class Name(str, Enum):  # noqa: UP042 - Unlike StrEnum, this formats as "Name.JOB".
        JOB = "job"

    locks = create_container(standalone.redis).locks()
    locks.acquire(Name.JOB).release()
    with locks.lock("job") as lease:
        assert f"{lease.name}" == "job"
