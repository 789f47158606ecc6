# Two nodes, each with a home of its own. The Jobs in pipeline.yaml pass data through those homes.
kind: Cluster
name: lab
num_nodes: 2
resources:
  autostop: 2m
