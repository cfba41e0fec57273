"""A Celery task whose runs never overlap, although its interval is shorter than its duration.

Run: lockframework sandbox -- python samples/celery_catalog.py
"""

import os
import time

from celery import Celery
from celery.utils.log import get_task_logger

from lockframework import LockContainer, locked

logger = get_task_logger(__name__)
app = Celery("catalog", broker=os.environ["LOCKFRAMEWORK_REDIS_URL"])
app.conf.beat_schedule = {"import": {"task": "import_catalog", "schedule": 0.2}}


@app.task(name="import_catalog")
@locked("catalog-import", on_busy="skip", max_hold=600)  # Must be below the task decorator.
def import_catalog() -> str:
    logger.info("import started")
    time.sleep(0.5)
    logger.info("import finished")
    return "imported"


# This runs before the pool forks. Each child process opens its own connections and starts its own
# renewal thread on its first acquire.
container = LockContainer.from_file()
container.wire(modules=[__name__])

if __name__ == "__main__":
    # This scheduler writes no state file.
    beat_args = ["--beat", "--scheduler=celery.beat:Scheduler"]
    app.worker_main(["worker", "--pool=prefork", "--concurrency=3", "--loglevel=info", *beat_args])
