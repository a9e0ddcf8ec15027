"""The service as one would first write it, to measure against: pydantic rows, and a pipelined HINCRBY for each."""

import os

from fastapi import FastAPI
from pydantic import BaseModel
from redis.asyncio import Redis

BINS = 1000

app = FastAPI()
redis = Redis.from_url(os.environ["PLAIN_REDIS_URL"])


class Event(BaseModel):
    score: float
    label: int


@app.post("/v1/models/{model}/events", status_code=202)
async def post_events(model: str, events: list[Event]) -> dict[str, int]:
    pipeline = redis.pipeline(transaction=False)
    for event in events:
        pipeline.hincrby(model, f"{int(event.score * BINS)}:{event.label}", 1)
    await pipeline.execute()
    return {"accepted": len(events)}


@app.get("/v1/models/{model}/metrics")
async def get_metrics(model: str) -> dict[str, int]:
    return {"rows": sum(map(int, await redis.hvals(model)))}
