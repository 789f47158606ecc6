name: mpirun

resources:
  cpus: 0.5+

num_nodes: 2

workdir: .

envs:
  CONDA_CHANNEL_ALIAS:

setup: |
  conda create -y -n mpi -c conda-forge python=3.11 openmpi mpi4py

run: |
  conda activate mpi
  if [ "$SKYPILOT_NODE_RANK" == "0" ]; then
    hosts=$(echo "$SKYPILOT_NODE_IPS" | paste -sd,)
    mpirun --allow-run-as-root -H $hosts -np $SKYPILOT_NUM_NODES --bind-to none -x PATH python allreduce.py
  fi
