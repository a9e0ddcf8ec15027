"""Three events in each shape of body, and a way to post them."""

import json

import pyarrow as pa

EVENTS = "/v1/models/m/events"
ROWS = [{"score": 0.9, "label": 1}, {"score": 0.7, "label": 0}, {"score": 0.1, "label": 1}]
COLUMNS = {"score": [0.9, 0.7, 0.1], "label": [1, 0, 1]}
LINES = "\n".join(map(json.dumps, ROWS))


def arrow(columns, chunk=None, **options):
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, chunk)
    return sink.getvalue().to_pybytes()


def post(api, body, path=EVENTS, headers=None, **params):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    return api.post(path, content=body, params={"wait": "true", **params}, headers=form | (headers or {}))
