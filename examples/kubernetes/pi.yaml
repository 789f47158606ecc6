# Kept when this manifest is removed.
kind: Volume
name: results
size: 1
---
# Two pods each sample a part, and the head adds them up.
kind: Job
name: estimate
num_nodes: 2
workdir: src
run: python3 estimate.py
---
kind: Job
name: record
depends_on: [job/estimate]
volumes: {/results: results}
run: |
  echo "$SKYPILOT_TASK_ID" >>/results/runs.txt
  echo "runs recorded: $(wc -l </results/runs.txt)"
