"""Celery runs more countdown tasks than its prefetch.

On classic queues, the worker holds such tasks and raises its global prefetch. On quorum
queues, they pass through a cascade of queues with TTLs and dead-lettering.

Usage: with_celery.py classic|quorum URL
"""

import multiprocessing
import sys
import time

from celery import Celery

PREFETCH = 2
TASKS = 10 * PREFETCH
COUNTDOWN_S = 3
PATIENCE_S = 60

queue_type, url = sys.argv[1:]
app = Celery(broker=url, backend="rpc://")
app.conf.update(
    broker_transport_options={"confirm_publish": True},
    task_default_queue_type=queue_type,
    task_default_exchange_type="topic",
    worker_concurrency=1,
    worker_prefetch_multiplier=PREFETCH,
)


@app.task(name="square")
def square(number: int) -> tuple[int, float]:
    return number * number, time.time()


worker = multiprocessing.get_context("fork").Process(
    target=app.worker_main, args=(["--quiet", "worker"],)
)
worker.start()
try:
    # Once this is answered, the worker has declared its queues.
    assert square.delay(12).get(PATIENCE_S)[0] == 144

    # Tasks for the next hour must not hold up those that are due sooner.
    distant = [square.apply_async((n,), countdown=3600) for n in range(TASKS)]
    due = time.time() + COUNTDOWN_S
    soon = [square.apply_async((n,), countdown=COUNTDOWN_S) for n in range(TASKS)]
    for number, task in enumerate(soon):
        result, ran_at = task.get(PATIENCE_S)
        assert result == number * number, (number, result)
        assert ran_at >= due, f"task {number} ran {due - ran_at:.3f} s early"
    assert not any(task.ready() for task in distant)
finally:
    worker.terminate()
    worker.join()
