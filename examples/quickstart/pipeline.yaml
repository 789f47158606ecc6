kind: Job
name: prepare
runs_on: cluster/lab
num_nodes: 2
workdir: src
lifecycle: {triggers: [prepare.py]}
run: python3 prepare.py
---
kind: Job
name: train
runs_on: cluster/lab
depends_on: [job/prepare]
num_nodes: 2
workdir: src
lifecycle: {triggers: [train.py, gang.py, network.py]}
envs:
  EPOCHS: 150
  LR: 1.5
timeout: 5m
run: python3 train.py
---
kind: Job
name: evaluate
runs_on: cluster/lab
depends_on: [job/train]
workdir: src
envs:
  LEAST_ACCURACY: 0.9
run: python3 evaluate.py
