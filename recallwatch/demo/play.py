"""Sends the simulated traffic over HTTP, as any producer would, and tells what is happening."""

import logging
import os
import threading
import time
from urllib.parse import urlsplit

import numpy as np

from recallwatch.client import Client, RecallwatchError
from recallwatch.core.times import DAY
from recallwatch.demo import fraud, tickets
from recallwatch.demo.traffic import RETENTION

log = logging.getLogger(__name__)

HISTORY_SECONDS = 3 * DAY
CALM_SECONDS = 4  # time to see the model healthy
TICK_SECONDS = 0.5
_SEED = 7


def play(url: str, stop: threading.Event, token: str | None) -> None:
    log.info("This is a demo. All its data is simulated, and is deleted when you stop it with Ctrl-C.")
    log.info("Open the dashboard: %s/", url)
    # A proxy named in the environment could not reach this machine's own address.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    os.environ["no_proxy"] = f"{direct},{urlsplit(url).hostname}"
    try:
        with (
            Client(url, model=fraud.MODEL, token=token) as payments,
            Client(url, model=tickets.MODEL, token=token) as support,
        ):
            _play(payments, support, url, stop)
    except RecallwatchError as error:
        if not stop.wait(1):  # else the server was only shutting down
            log.error("The simulated traffic has stopped: %s", error)


def _play(payments: Client, support: Client, url: str, stop: threading.Event) -> None:
    random = np.random.default_rng(_SEED)
    model, sent_until = fraud.Fraud(payments, random), time.time()
    log.info("Loading %d days of history for %s and %s.", HISTORY_SECONDS // DAY, fraud.MODEL, tickets.MODEL)
    model.set_up(sent_until)
    model.send_history(sent_until - HISTORY_SECONDS, sent_until)
    model.add_rules()
    support.configure(retention=RETENTION)
    tickets.send_tickets(support, random, sent_until - HISTORY_SECONDS, sent_until)

    attack_at, attacking, caught = time.time() + CALM_SECONDS, False, False
    while not stop.wait(TICK_SECONDS):
        now = time.time()
        model.send(sent_until, now)
        tickets.send_tickets(support, random, sent_until, now)
        sent_until = now
        if not attacking and now >= attack_at:
            attacking = True
            model.attack(now)
            log.info("A simulated attack begins in %s, with fraud that the model mostly misses.", fraud.ATTACKED)
        if attacking and not caught and payments.alert(fraud.RULE).state == "firing":
            caught = True
            log.info("Caught after %.0f s. See it at %s/?model=%s", time.time() - attack_at, url, fraud.MODEL)
