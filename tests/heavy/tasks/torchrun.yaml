name: torchrun

resources:
  cpus: 0.5+

num_nodes: 2

workdir: .

envs:
  BUCKET:
  CONDA_CHANNEL_ALIAS:
  PIP_INDEX_URL:
  PIP_TRUSTED_HOST:

file_mounts:
  /checkpoints:
    source: s3://${BUCKET}
    mode: MOUNT

setup: |
  conda activate train
  if [ $? -ne 0 ]; then
    conda create -y -n train -c conda-forge python=3.11 pip
    conda activate train
  fi
  pip install torch numpy

run: |
  conda activate train
  MASTER_ADDR=$(echo "$SKYPILOT_NODE_IPS" | head -n1)
  torchrun \
    --nnodes=$SKYPILOT_NUM_NODES \
    --nproc_per_node=1 \
    --node_rank=$SKYPILOT_NODE_RANK \
    --master_addr=$MASTER_ADDR \
    --master_port=8008 \
    train.py --checkpoints /checkpoints
