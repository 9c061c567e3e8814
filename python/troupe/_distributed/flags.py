"""The one byte that replicas exchange after every step.

It goes through rank 0 on plain sockets. An all-reduce in Gloo would pass through two more threads on each rank, which
takes a fifth of a small model's step.
"""

import secrets
import socket
from typing import Any

from .rendezvous import listen_at

_KEY = "flags"
_GREETING_SECS = 10


class FlagExchange:
    """All replicas make it together, and call it together. Raises OSError once another has gone."""

    def __init__(self, store: Any, host: str, rank: int, count: int) -> None:
        self._is_leader = rank == 0
        self._peers = _await_others(store, host, count - 1) if self._is_leader else [_join(store, host)]
        for peer in self._peers:
            # Hangs are the supervisor's to notice.
            peer.settimeout(None)
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def union(self, flags: int) -> int:
        """The bits that any replica has set."""
        if not self._is_leader:
            self._send(flags)
        for peer in self._peers:
            if not (theirs := peer.recv(1)):
                raise ConnectionError("the connection was closed")
            flags |= theirs[0]
        if self._is_leader:
            self._send(flags)
        return flags

    def _send(self, flags: int) -> None:
        for peer in self._peers:
            peer.send(bytes([flags]), socket.MSG_NOSIGNAL)


def _await_others(store: Any, host: str, count: int) -> list[socket.socket]:
    """The greeting keeps a stray connection, such as a health check's, from taking a rank's place."""
    greeting, peers = secrets.token_hex(8), list[socket.socket]()
    with listen_at(host) as listener:
        store.set(_KEY, f"{listener.getsockname()[1]} {greeting}")
        while len(peers) < count:
            peer, _ = listener.accept()
            if _greeting_of(peer, len(greeting)) == greeting.encode():
                peers.append(peer)
            else:
                peer.close()
    return peers


def _greeting_of(peer: socket.socket, length: int) -> bytes:
    peer.settimeout(_GREETING_SECS)
    try:
        return peer.recv(length)
    except OSError:
        return b""


def _join(store: Any, host: str) -> socket.socket:
    port, greeting = store.get(_KEY).split()
    leader = socket.create_connection((host, int(port)))
    leader.sendall(greeting)
    return leader
