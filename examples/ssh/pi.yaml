# Two ranks, on two hosts if the group has them. Each does half of a sum, and rank 0 adds the halves.
kind: Job
name: pi
num_nodes: 2
resources:
  infra: ssh/lab
workdir: src
envs:
  PORT: 29500
timeout: 5m
run: python3 pi.py
