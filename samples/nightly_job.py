"""A job that cron starts on every host, but that runs on only one host.

Run: lockframework sandbox -- python samples/nightly_job.py
"""

from datetime import timedelta

from lockframework import LockContainer, locked


@locked(
    "nightly-invoices",
    on_busy="skip",
    hold_at_least=timedelta(minutes=5),  # A host whose clock is behind still skips the job.
    max_hold=timedelta(hours=2),  # A hung run does not block the next night's run.
)
def send_invoices() -> int:
    """Send the invoices and return their count."""
    return 42


if __name__ == "__main__":
    container = LockContainer.from_file()
    container.wire(modules=[__name__])
    sent_count = send_invoices()
    if sent_count is None:
        print("skipped: another host has tonight's run")
    else:
        print(f"sent {sent_count} invoices")
    container.shutdown_resources()
