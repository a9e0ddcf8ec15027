"""Sends the simulated traffic over HTTP, as any producer would, and logs what is happening."""

import logging
import math
import os
import threading
import time
from urllib.parse import urlsplit

import numpy as np

from recallwatch.client import Client, RecallwatchError, Unavailable
from recallwatch.core.times import DAY, MINUTE
from recallwatch.demo import fraud, moderation, tickets
from recallwatch.demo.traffic import RETENTION
from recallwatch.schema.rules import DEFAULT_RULE

log = logging.getLogger(__name__)

FRAUD_DAYS = 3  # of history
TICKET_DAYS = 16  # of history
POST_DAYS = 21  # of history
RETRAINED_DAYS = 6  # since the ticket model was retrained
BROKEN_SECONDS = 40 * MINUTE  # before the demo starts, so that nobody has to wait for the evidence
FIX_SECONDS = 120  # after the alert: time to look at it
TICK_SECONDS = 1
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
            Client(url, model=moderation.MODEL, token=token) as forum,
        ):
            _play(payments, support, forum, url, stop)
    except RecallwatchError as error:
        if not stop.wait(1):  # else the server was only shutting down
            log.error("The simulated traffic has stopped: %s", error)


def _play(payments: Client, support: Client, forum: Client, url: str, stop: threading.Event) -> None:
    random, now = np.random.default_rng(_SEED), time.time()
    model, retrained_at = fraud.Fraud(payments, random, now - BROKEN_SECONDS), now - RETRAINED_DAYS * DAY
    log.info("Loading the history of %s, %s and %s.", fraud.MODEL, tickets.MODEL, moderation.MODEL)
    model.set_up()
    model.send_history(now - FRAUD_DAYS * DAY, now)
    support.configure(retention=RETENTION)
    tickets.send_tickets(support, random, now - TICKET_DAYS * DAY, now, retrained_at)
    support.note(tickets.NOTE, time=retrained_at)
    log.info("A deploy broke the fraud model in %s, %d minutes ago.", fraud.BROKEN, BROKEN_SECONDS // MINUTE)
    posts = moderation.Moderation(forum, np.random.default_rng(_SEED))
    posts.send_history(now - POST_DAYS * DAY, now)
    log.info("Review some posts at %s/?model=%s&tab=review", url, moderation.MODEL)

    state, fix_at = "broken", math.inf
    while not stop.wait(TICK_SECONDS):
        sent_until, now = now, time.time()
        model.send(sent_until, now)
        tickets.send_tickets(support, random, sent_until, now, retrained_at)
        posts.send(sent_until, now)
        try:
            firing = any(alert.name == DEFAULT_RULE and alert.state == "firing" for alert in payments.alerts())
        except Unavailable:  # visitors keep the server busy
            continue
        if state == "broken" and firing:
            state, fix_at = "caught", now + FIX_SECONDS
            log.info("Caught. See the alert at %s/?model=%s&tab=alerts&rule=%s", url, fraud.MODEL, DEFAULT_RULE)
        elif state == "caught" and now >= fix_at:
            state = "fixed"
            model.fix(now)
            log.info("The deploy is rolled back. The alert resolves once enough labels show the recovery.")
        elif state == "fixed" and not firing:
            state = "resolved"
            log.info("The alert has resolved. Healthy traffic goes on until you stop the demo.")
