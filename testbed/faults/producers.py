"""Producers that behave as the delivery guarantee asks: each request is retried, with its key, until it gets a 202."""

import threading
import time
from collections import Counter

import httpx

from testbed.servers import eventually

_THREADS = 4
_PATIENCE_SECONDS = 120


class Producers:
    """Sends the traffic in order, as far as `allow` has let it."""

    def __init__(self, traffic, urls):
        self.acknowledged = 0
        self.retries = Counter()
        self.refusals = set()
        self._traffic, self._urls = traffic, urls
        self._allowed = self._next = 0
        self._failure = None
        self._stopped = False
        self._changed = threading.Condition()
        self._threads = [threading.Thread(target=self._work, args=(place,), daemon=True) for place in range(_THREADS)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def allow(self, requests):
        with self._changed:
            self._allowed = min(self._allowed + requests, len(self._traffic.requests))
            self._changed.notify_all()

    def wait(self, acknowledged=None):
        """Until that many requests, or all that are allowed, have been acknowledged."""
        goal = min(acknowledged or self._allowed, self._allowed)
        while not self._failure and (seen := self.acknowledged) < goal:
            eventually(lambda: self._failure or self.acknowledged > seen, _PATIENCE_SECONDS, "an acknowledgement")
        if self._failure:
            raise self._failure

    def _work(self, place):
        with httpx.Client(timeout=30, verify=False, trust_env=False) as http:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._stopped or self._next < self._allowed)
                    if self._stopped:
                        return
                    request = self._traffic.requests[self._next]
                    self._next += 1
                try:
                    self._send(http, request, place)
                except Exception as error:
                    self._failure = error
                    return

    def _send(self, http, request, turn):
        if self.send(
            http, f"{request.model}/{request.route}?strict=true", self._traffic.body(request), request.key, turn
        ):
            with self._changed:
                self.acknowledged += 1

    def send(self, http, path, body, key, turn):
        """Post a body to each API in turn until one takes it, and return that reply. Return None once stopped."""
        headers = {"Idempotency-Key": key, "Content-Type": "application/json"}
        while not self._stopped:
            turn += 1
            try:
                reply = http.post(
                    f"{self._urls[turn % len(self._urls)]}/v1/models/{path}", content=body, headers=headers
                )
            except httpx.TransportError:
                reply = None
            if reply is not None and reply.is_success:
                return reply
            with self._changed:
                self.retries["no reply" if reply is None else str(reply.status_code)] += 1
            if reply is not None:
                assert reply.status_code in (429, 503) and reply.headers["retry-after"], reply.text
                self.refusals.add(reply.json()["detail"])
            time.sleep(0.05)
        return None
