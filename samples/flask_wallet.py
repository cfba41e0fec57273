"""A Flask application under `gunicorn --preload`.

Command-line arguments, such as `--worker-class gevent`, are passed to gunicorn.

Run: lockframework sandbox -- python samples/flask_wallet.py
Try: curl -X POST http://127.0.0.1:8000/wallets/7/deposit/100
"""

import os
import sys
import time

from flask import Flask

from lockframework import LockContainer, LockTimeout, locked

app = Flask(__name__)
container = LockContainer.from_file()
store = container.redis_template()


@app.errorhandler(LockTimeout)
def handle_lock_timeout(error: LockTimeout) -> tuple[dict[str, str], int]:
    return {"detail": "Busy, try again"}, 409


@app.post("/wallets/<int:wallet>/deposit/<int:cents>")
@locked("wallet:{wallet}", wait=10)  # Must be below the route decorator.
def deposit_cents(wallet: int, cents: int) -> dict[str, int]:
    balance = (store.get(f"balance:{wallet}", as_type=int) or 0) + cents
    time.sleep(0.005)  # Simulates a call to the payment provider.
    store.set(f"balance:{wallet}", balance)
    return {"balance": balance}


@app.post("/statements")
@locked("statements", wait=0, ttl=1)
def send_statements() -> dict[str, bool]:
    time.sleep(2)  # This exceeds ttl=1, so the lease is renewed in the background.
    return {"sent": True}


container.wire(modules=[__name__])

# With --preload, this runs once, before the fork. Each worker then opens its own connections.
if not (health := container.locks().health()):
    sys.exit(health.problem)

if __name__ == "__main__":
    gunicorn_args = ["--preload", "--workers=2", f"--pythonpath={app.root_path}", *sys.argv[1:]]
    os.execv(sys.executable, [sys.executable, "-m", "gunicorn", *gunicorn_args, "flask_wallet:app"])
