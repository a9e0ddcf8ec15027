"""Which server holds a key: the only one, the one that the Sentinels name, or the owner of its cluster slot."""

import threading
import time
from abc import ABC, abstractmethod
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from recallwatch.core.errors import Unavailable
from recallwatch.store.redis.address import Address, Place
from recallwatch.store.redis.node import ErrorReply, Node

_LOOKUP_SECONDS = 1.0
_TRUST_SECONDS = 1.0


class Topology(ABC):
    @abstractmethod
    def node_for(self, key: str | bytes) -> Node: ...

    @abstractmethod
    def known_node(self, key: str | bytes) -> Node | None:
        """Return the key's node, or None if finding it would need a network look-up."""

    @abstractmethod
    def primaries(self) -> list[Node]: ...

    @abstractmethod
    def doubt(self) -> None:
        """Make the next request look up the primaries again, after a possible failover or moved slot."""

    @abstractmethod
    def close(self) -> None: ...

    def redirected(self, origin: Node, target: str) -> Node | None:
        """Return the node that an ASK or MOVED reply names, or None if this topology follows no redirects."""
        return None


class Single(Topology):
    def __init__(self, node: Node) -> None:
        self._node = node

    def node_for(self, key: str | bytes) -> Node:
        return self._node

    known_node = node_for

    def primaries(self) -> list[Node]:
        return [self._node]

    def doubt(self) -> None:
        pass

    def close(self) -> None:
        self._node.close()


class _Discovered(Topology):
    """Asks Sentinels or cluster nodes for the primaries after a failure, and every second, as an old one may answer."""

    def __init__(self, address: Address, guide_login: dict[str, Any]) -> None:
        self._address = address
        self._guide_login = guide_login
        self._guides = {place: Node.at(place, guide_login, _LOOKUP_SECONDS) for place in address.places}
        self._nodes: dict[Place, Node] = {}
        self._owners: list[Node | None] = []
        self._trusted_until = 0.0
        self._lock = threading.Lock()

    @abstractmethod
    def _look_up(self, guide: Node, place: Place) -> list[Node | None]: ...

    @abstractmethod
    def _slot(self, key: str | bytes) -> int: ...

    def node_for(self, key: str | bytes) -> Node:
        return self._known(self._current()[self._slot(key)])

    def known_node(self, key: str | bytes) -> Node | None:
        return self._owners[self._slot(key)] if time.monotonic() < self._trusted_until else None

    def doubt(self) -> None:
        self._trusted_until = 0.0

    def primaries(self) -> list[Node]:
        return [self._known(node) for node in dict.fromkeys(self._current())]

    def close(self) -> None:
        for node in [*self._guides.values(), *self._nodes.values()]:
            node.close()

    def _node(self, place: Place) -> Node:
        return self._nodes.get(place) or self._nodes.setdefault(place, Node.at(place, self._address.login))

    def _known(self, node: Node | None) -> Node:
        if node is None:
            self.doubt()
            raise Unavailable("The Redis cluster has slots that no node serves. Check it with CLUSTER INFO.")
        return node

    def _current(self) -> list[Node | None]:
        # While one thread asks, the others go on with the last answer, if there is one.
        if time.monotonic() >= self._trusted_until and self._lock.acquire(blocking=not self._owners):
            try:
                self._refresh()
            finally:
                self._lock.release()
        return self._owners

    def _refresh(self) -> None:
        problem = ""
        for place, guide in list(self._guides.items()):
            try:
                self._owners = self._look_up(guide, place)
                break
            except Unavailable as error:
                problem = error.detail
            except ErrorReply as error:
                problem = f"{guide.name} does not answer as a {self._address.kind} node ({error}). Check the Redis URL."
            self._guides[place] = self._guides.pop(place)  # ask it last next time
        if not self._owners:
            raise Unavailable(problem)
        self._trusted_until = time.monotonic() + _TRUST_SECONDS


class Sentinel(_Discovered):
    def __init__(self, address: Address) -> None:
        super().__init__(address, address.sentinel_login)

    def _slot(self, key: str | bytes) -> int:
        return 0

    def _look_up(self, guide: Node, place: Place) -> list[Node | None]:
        try:
            found = guide.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._address.service)
        except Unavailable as error:
            login = "Sentinels have their own login, in the options sentinel_username and sentinel_password."
            raise Unavailable(f"No Sentinel names the primary. {error.detail} {login}") from None
        if not found:
            raise Unavailable(f"The Sentinel at {guide.name} does not know the service that the Redis URL names.")
        return [self._node((found[0].decode(), int(found[1])))]


class Cluster(_Discovered):
    def __init__(self, address: Address) -> None:
        super().__init__(address, address.login)

    def _slot(self, key: str | bytes) -> int:
        return key_slot(key.encode() if isinstance(key, str) else key)

    def redirected(self, origin: Node, target: str) -> Node:
        host, _, port = target.rpartition(":")
        return self._node((host or origin.name.rpartition(":")[0], int(port)))

    def _look_up(self, guide: Node, place: Place) -> list[Node | None]:
        owners: list[Node | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        for first, last, *servers in guide.ask("CLUSTER", "SLOTS"):
            # A node that does not know its own address gives none: it is the one that was asked.
            places = [(host.decode() if host else place[0], port) for host, port, *_ in servers]
            owners[first : last + 1] = [self._node(places[0])] * (last + 1 - first)
            for member in set(places) - set(self._guides):
                self._guides[member] = Node.at(member, self._guide_login, _LOOKUP_SECONDS)
        if not any(owners):
            raise Unavailable(f"The cluster node at {guide.name} knows of no slots. Create the cluster first.")
        return owners
