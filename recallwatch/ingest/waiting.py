"""Wait until the workers have caught up."""

import asyncio
import time

from recallwatch.core.errors import Unavailable
from recallwatch.schema.catalog import Model
from recallwatch.store.activity import read_partitions
from recallwatch.store.store import Store

_LONGEST_PAUSE = 0.05  # seconds between checks, which bounds the latency that polling adds


async def counted(store: Store, model: Model, seconds: float, removals: bool = False) -> bool:
    """Return whether all of the model's accepted rows are counted within `seconds`. Dead-lettered rows are not.

    With `removals`, pending removals must finish too.
    """
    try:
        return await _counted(store, model, seconds, removals)
    except asyncio.CancelledError:
        return False  # the server is stopping, but the caller must still learn that its rows are stored


async def _counted(store: Store, model: Model, seconds: float, removals: bool) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.002
    partitions, targets = store.partitions(model), None
    while True:
        try:
            found = await asyncio.to_thread(read_partitions, partitions)
        except Unavailable:
            pass  # the rows are stored, so an error here would only cause a needless retry
        else:
            targets = targets or [one.appended for one in found]
            behind = [
                partition
                for partition, one, target in zip(partitions, found, targets, strict=True)
                if one.done < min(target, one.appended) or (removals and one.state.removing)
            ]
            if not behind:
                return not any(one.set_aside for one in found)
            for partition in behind:
                await asyncio.to_thread(partition.hurry)
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(pause)
        pause = min(1.3 * pause, _LONGEST_PAUSE)
