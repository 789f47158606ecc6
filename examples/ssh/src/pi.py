"""Integrates 4 / (1 + x²) from 0 to 1. Each rank takes a share of the steps, and sends its sum to rank 0."""

import os
import socket
import time

STEPS = 100_000
rank, addresses = int(os.environ["SKYPILOT_NODE_RANK"]), os.environ["SKYPILOT_NODE_IPS"].split()
head = addresses[0], int(os.environ["PORT"])
total = sum(4 / (1 + ((step + 0.5) / STEPS) ** 2) for step in range(rank, STEPS, len(addresses))) / STEPS

if rank == 0:
    with socket.create_server(head) as server:
        for _ in addresses[1:]:
            with server.accept()[0] as peer:
                host, part = peer.makefile().read().split()
            print(f"{socket.gethostname()} heard from {host}")
            total += float(part)
    print(f"pi is {total:.6f}")
else:
    while True:
        try:
            with socket.create_connection(head) as peer:
                peer.sendall(f"{socket.gethostname()} {total}".encode())
            break
        except ConnectionRefusedError:  # rank 0 is not listening yet
            time.sleep(0.1)
