"""Other people's programs that recallwatch plugs into, on loopback: databases, a mock Kafka cluster and MLServer."""

import ctypes
import glob
import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg
import pymysql
from confluent_kafka import Producer, cimpl

from testbed.servers import HOST, Process, free_port, program


class Postgres(Process):
    """A new cluster, whose superuser has a password. Debian keeps the server's programs off the PATH."""

    PASSWORD = "s3cret/pa55"

    def __init__(self, directory, zone="UTC"):
        initdb = program("initdb", *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True))
        self.port = free_port()
        self.url = f"postgresql://reader:s3cret%2Fpa55@{HOST}:{self.port}/postgres"
        # It refuses to run as root, and another user cannot enter pytest's folders.
        self._home, owner = Path(tempfile.mkdtemp(prefix="recallwatch-postgres-")), []
        (self._home / "password").write_text(self.PASSWORD)
        if os.geteuid() == 0:
            owner = [program("setpriv"), "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
            for path in (self._home, self._home / "password"):
                shutil.chown(path, "nobody")
        options = ["--username=reader", "--pwfile=password", "--auth=password", "--no-sync", "--no-locale", "-EUTF8"]
        subprocess.run([*owner, initdb, *options, "data"], cwd=self._home, check=True, capture_output=True)
        server = [Path(initdb).resolve().with_name("postgres"), "-D", self._home / "data", "-F", "-k", ""]
        server += ["-c", f"timezone={zone}"]
        super().__init__([*owner, *server, "-h", HOST, "-p", self.port], Path(directory, "postgres.log"))

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._home)

    def connect(self, autocommit=True):
        return psycopg.connect(self.url, autocommit=autocommit)

    def execute(self, statement, parameters=None):
        with self.connect() as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    def ready(self):
        with suppress(psycopg.OperationalError):
            return self.execute("select 1")

    def kill(self):
        """With no checkpoint and no goodbye. kill -9 would leave the processes of its connections running."""
        if self.process and self.process.poll() is None:
            self.stop(signal.SIGQUIT)


class MariaDb(Process):
    """A new server whose system time zone is `zone`. It has one database, and takes any login."""

    def __init__(self, directory, zone="UTC"):
        server, data = program("mariadbd", "/usr/sbin/mariadbd"), Path(directory, "mariadb")
        self.port = free_port()
        self.url = f"mysql://reader@{HOST}:{self.port}/warehouse"
        (data / "warehouse").mkdir(parents=True)
        # Without grant tables it needs no system tables, which take seconds to install.
        options = [
            "--no-defaults",
            f"--datadir={data}",
            "--skip-grant-tables",
            "--socket=socket",
            "--skip-name-resolve",
        ]
        options += ["--innodb-log-file-size=4M", "--innodb-flush-log-at-trx-commit=0"]
        options += [f"--bind-address={HOST}", f"--port={self.port}", *(["--user=root"] if os.geteuid() == 0 else [])]
        super().__init__([program("env"), f"TZ={zone}", server, *options], Path(directory, "mariadb.log"))

    def connect(self, autocommit=True):
        return pymysql.connect(
            host=HOST, port=self.port, user="reader", database="warehouse", autocommit=autocommit, ssl_disabled=True
        )

    def execute(self, *statements):
        """Run the statements in one session, and return the rows of the last."""
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall()

    def ready(self):
        with suppress(pymysql.OperationalError):
            return self.execute("select 1")


class MockKafka:
    """librdkafka's mock cluster, driven through its C API. A topic has four partitions, each of 5 MB at most.

    With `topic_ids=False` it names no controller, and so clients cannot learn a topic's id.
    """

    PARTITIONS = 4
    _BROKER_ID = 1

    def __init__(self, topic_ids=True):
        self._library = ctypes.CDLL(cimpl.__file__)  # which links librdkafka
        self._topic_ids = topic_ids

    def __enter__(self):
        config, error = self._call("conf_new", returns=ctypes.c_void_p), ctypes.create_string_buffer(512)
        error_buffer = (error, ctypes.c_size_t(len(error)))
        self._call("conf_set", config, b"log_level", b"0", *error_buffer)
        self._handle = self._call("new", 0, config, *error_buffer, returns=ctypes.c_void_p)
        self._cluster = self._call("mock_cluster_new", self._handle, 1, returns=ctypes.c_void_p)
        self._call("mock_set_controller_id", self._cluster, self._BROKER_ID if self._topic_ids else -1)
        self._call("mock_group_initial_rebalance_delay_ms", self._cluster, 0)
        self.address = self._call("mock_cluster_bootstraps", self._cluster, returns=ctypes.c_char_p).decode()
        self._producer = self.producer()
        return self

    def __exit__(self, *_):
        self._producer = None
        self._call("mock_cluster_destroy", self._cluster)
        self._call("destroy", self._handle)

    def _call(self, name, *arguments, returns=ctypes.c_int):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = returns
        result = function(*arguments)
        return ctypes.c_void_p(result) if returns is ctypes.c_void_p else result

    def producer(self, **config):
        return Producer({"bootstrap.servers": self.address, "compression.type": "zstd", "log_level": 0} | config)

    def recreate(self, topic, partitions=PARTITIONS):
        """Delete the topic if it exists, and create an empty one of the same name."""
        self._call("mock_topic_delete", self._cluster, topic.encode())
        assert self._call("mock_topic_create", self._cluster, topic.encode(), partitions, 1) == 0
        self._producer = self.producer()  # the old one remembers the old topic

    def delete_records(self, topic, partition, before):
        """Delete the start of a partition, as retention does."""
        arguments = (self._cluster, topic.encode(), partition, ctypes.c_int64(before))
        assert self._call("mock_partition_delete_records", *arguments) == 0

    def produce(self, topic, records, **options):
        """Each record is bytes, None, or what JSON can hold. They go to the partitions in turn."""
        for place, record in enumerate(records):
            value = record if record is None or isinstance(record, bytes) else json.dumps(record)
            self._producer.produce(topic, value, **{"partition": place % self.PARTITIONS} | options)
            if place % 20_000 == 19_999:
                self._producer.flush(60)
        assert self._producer.flush(60) == 0


class MLServer(Process):
    """Serves the scikit-learn model in `directory`/model.joblib."""

    def __init__(self, directory, name, version):
        self.port, self._name = free_port(), name
        self.url = f"http://{HOST}:{self.port}"
        settings = {"host": HOST, "http_port": self.port, "grpc_port": free_port(), "debug": False}
        settings |= {"metrics_endpoint": None, "parallel_workers": 0}
        model = {"name": name, "implementation": "mlserver_sklearn.SKLearnModel"}
        model["parameters"] = {"uri": "model.joblib", "version": version}
        Path(directory, "settings.json").write_text(json.dumps(settings))
        Path(directory, "model-settings.json").write_text(json.dumps(model))
        super().__init__([program("mlserver"), "start", directory], Path(directory, "mlserver.log"))

    def ready(self):
        return httpx.get(f"{self.url}/v2/models/{self._name}/ready", verify=False, trust_env=False).is_success
