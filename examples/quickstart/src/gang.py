"""Averages numbers over all nodes, through the head, using only the SKYPILOT_* variables."""

import json
import os
import socket
import time
import zlib

RANK = int(os.environ["SKYPILOT_NODE_RANK"])
ADDRESSES = os.environ["SKYPILOT_NODE_IPS"].split()
# Every rank gets the same port, and another Job on the same machine very likely gets another.
PORT = 20000 + zlib.crc32(os.environ["SKYPILOT_TASK_ID"].encode()) % 10000


def _connect() -> list[socket.socket]:
    if RANK == 0:
        with socket.create_server((ADDRESSES[0], PORT)) as server:
            return [server.accept()[0] for _ in ADDRESSES[1:]]
    for _ in range(600):
        try:
            return [socket.create_connection((ADDRESSES[0], PORT))]
        except ConnectionRefusedError:
            time.sleep(0.1)
    raise SystemExit("the head did not answer")


_peers = [connection.makefile("rw") for connection in _connect()]


def _send(numbers: list[float]) -> None:
    for peer in _peers:
        print(json.dumps(numbers), file=peer, flush=True)


def average(numbers: list[float]) -> list[float]:
    if RANK > 0:
        _send(numbers)
        return json.loads(_peers[0].readline())
    everyone = [numbers, *(json.loads(peer.readline()) for peer in _peers)]
    mean = [sum(column) / len(everyone) for column in zip(*everyone)]  # noqa: B905 (a node's python3 may be old)
    _send(mean)
    return mean
