"""The API and a worker inside the test's own process."""

import threading
from contextlib import contextmanager

from fastapi.testclient import TestClient

from recallwatch.service.app import create_app
from recallwatch.settings import Settings
from recallwatch.store.redis.connection import connect, in_memory
from recallwatch.store.store import Store
from recallwatch.workers.runner import run_worker


class Api(TestClient):
    """An HTTP client with short forms for the calls that most tests make, on the model `m` unless told."""

    @property
    def store(self):
        return self.app.state.store

    def feed(self, rows, model="m", route="events", **params):
        response = self.post(f"/v1/models/{model}/{route}", json=rows, params={"wait": "true", **params})
        assert response.status_code == 202, response.text
        assert "counted" not in response.json()
        return response.json()

    def label(self, rows, model="m", **params):
        return self.feed(rows, model, "labels", **params)

    def read(self, route="metrics", model="m", **params):
        response = self.get(f"/v1/models/{model}/{route}", params=params)
        assert response.status_code == 200, response.text
        return response.json()

    def configure(self, model="m", **settings):
        response = self.put(f"/v1/models/{model}", json=settings)
        assert response.status_code == 200, response.text
        return response.json()


@contextmanager
def running_api(redis_url=None, workers=1, **settings):
    settings = Settings(**settings)
    connection = connect(redis_url) if redis_url else in_memory()
    stop = threading.Event()
    threads = [threading.Thread(target=run_worker, args=(Store(connection), settings, stop)) for _ in range(workers)]
    try:
        with Api(create_app(Store(connection), settings), base_url="http://127.0.0.1") as api:
            for thread in threads:
                thread.start()
            yield api
    finally:
        stop.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
        connection.close()
