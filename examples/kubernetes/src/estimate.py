"""Estimates pi on every node, and averages the estimates on the head."""

import os
import random
import socket
import time

SAMPLES, PORT = 200_000, 29500
rank, addresses = int(os.environ["SKYPILOT_NODE_RANK"]), os.environ["SKYPILOT_NODE_IPS"].split()
draw = random.Random(rank).random
estimates = [4 * sum(draw() ** 2 + draw() ** 2 < 1 for _ in range(SAMPLES)) / SAMPLES]

if rank == 0:
    with socket.create_server(("", PORT)) as server:
        estimates += (float(server.accept()[0].makefile().read()) for _ in addresses[1:])
    print(f"pi is about {sum(estimates) / len(estimates):.2f}, from {len(estimates)} nodes")
else:
    while (head := socket.socket()).connect_ex((addresses[0], PORT)):
        time.sleep(0.1)
    head.sendall(str(estimates[0]).encode())
