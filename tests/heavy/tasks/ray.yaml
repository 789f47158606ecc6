name: ray

resources:
  cpus: 0.5+

num_nodes: 2

workdir: .

envs:
  UV_DEFAULT_INDEX:

secrets:
  RAY_AUTH_TOKEN:

setup: |
  uv venv --python 3.11
  source .venv/bin/activate
  uv pip install ray

run: |
  source .venv/bin/activate
  head_ip=$(echo "$SKYPILOT_NODE_IPS" | head -n1)
  own_ip=$(echo "$SKYPILOT_NODE_IPS" | sed -n "$((SKYPILOT_NODE_RANK + 1))p")
  if [ "$SKYPILOT_NODE_RANK" == "0" ]; then
    ray start --head --node-ip-address=$own_ip --port=6379 --include-dashboard=false --disable-usage-stats --num-cpus=1
    python spread.py
  else
    sleep 5
    ray start --address=$head_ip:6379 --node-ip-address=$own_ip --disable-usage-stats --num-cpus=1
  fi
