"""A private authority without a key-usage extension, which Python 3.13 refuses by default."""

import asyncio
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from recallwatch import Client
from recallwatch.config.receivers import Receiver
from recallwatch.core.errors import Unavailable
from recallwatch.outbound import tls_context
from recallwatch.store.redis.connection import connect
from recallwatch.workers.delivery import http
from testbed.servers import HOST, Redis, free_port, program


@pytest.fixture
def files(tmp_path):
    """ca.pem, and server.pem with server.key, which it has signed for HOST."""
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    signed = f"-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"
    for name, more in (("ca", ""), ("server", signed)):
        words = f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}".split()
        subprocess.run([program("openssl"), *words], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path


@contextmanager
def https_server(files):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"models": []}')

        do_POST = do_GET

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files / "server.pem", files / "server.key")
    with HTTPServer((HOST, 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_redis_is_reached_with_verification_on_and_a_refusal_names_its_cause(files):
    port = free_port()
    options = {"tls_cert_file": files / "server.pem", "tls_key_file": files / "server.key", "tls_auth_clients": "no"}
    trust = f"?ssl_ca_certs={files / 'ca.pem'}"
    with Redis(files / "redis", tls_port=port, **options):
        connection = connect(f"rediss://{HOST}:{port}{trust}")
        assert connection.call("SET", "key", "value") == b"OK"
        (no_threads := ThreadPoolExecutor()).shutdown()  # so that the event loop must connect itself
        connection.run("touch", ["key"], [])
        assert asyncio.run(connection.run_confirmed("touch", ["key"], [], no_threads)) == 1
        with pytest.raises(Unavailable, match=r"not trusted.*Check ssl_ca_certs"):
            connect(f"rediss://{HOST}:{port}").call("GET", "key")
        with pytest.raises(Unavailable, match=r"not trusted.*a name that the certificate lists"):
            connect(f"rediss://localhost:{port}{trust}").call("GET", "key")


def test_a_webhook_and_the_api_are_reached_with_verification_on_and_a_refusal_names_its_cause(files, monkeypatch):
    monkeypatch.setattr(http, "_trust", tls_context)  # uncached, so that it sees the variable change
    monkeypatch.setenv("NO_PROXY", "*")

    def post(url):
        http.post(Receiver("hook", "webhook", "all", url), url, b"{}", {})

    with https_server(files) as port:
        with pytest.raises(http.Undelivered, match=r"not trusted .*SSL_CERT_FILE"):
            post(f"https://{HOST}:{port}")
        monkeypatch.setenv("SSL_CERT_FILE", str(files / "ca.pem"))
        post(f"https://{HOST}:{port}")
        with pytest.raises(http.Undelivered, match=r"not trusted \(Hostname mismatch\)$"):
            post(f"https://localhost:{port}")
        with Client(f"https://{HOST}:{port}") as client:
            assert client.models() == []
