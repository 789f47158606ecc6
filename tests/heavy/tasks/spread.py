"""Runs an actor on each node of the Ray cluster. Each takes its node's only CPU."""

import os
import socket

import ray


@ray.remote(num_cpus=1)
class Worker:
    def square(self, number):
        return number**2, socket.gethostname()


ray.init(address="auto")
workers = [Worker.remote() for _ in range(int(os.environ["SKYPILOT_NUM_NODES"]))]
squares, hosts = zip(*ray.get([each.square.remote(n) for n, each in enumerate(workers, 3)], timeout=300), strict=True)
print(f"sum {sum(squares)} from {len(set(hosts))} hosts")
