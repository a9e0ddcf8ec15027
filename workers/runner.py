"""A worker: one thread for each job, until told to stop."""

import logging
import os
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from recallwatch.core.errors import Unavailable
from recallwatch.settings import Settings
from recallwatch.store.store import Store
from recallwatch.workers.delivery.job import deliver
from recallwatch.workers.evaluate import Evaluator
from recallwatch.workers.folder import Folder

log = logging.getLogger(__name__)

Job = Callable[[threading.Event], None]


def run_worker(store: Store, settings: Settings, stop: threading.Event) -> None:
    store.models.check_format()
    name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
    folder = Folder(store, name, settings.takeover_seconds)
    jobs: dict[str, Job] = {
        "fold": folder.run,
        "listen": folder.listen,
        "evaluate": Evaluator(store).run,
        "deliver": partial(deliver, store, settings),
    }
    threads = [threading.Thread(target=_keep_running, args=(job, stop), name=label) for label, job in jobs.items()]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    with suppress(Unavailable):
        store.heartbeats.leave(name)


def _keep_running(job: Job, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            job(stop)
        except Exception:
            log.exception("The %s job failed, and starts again.", threading.current_thread().name)
        stop.wait(1)
