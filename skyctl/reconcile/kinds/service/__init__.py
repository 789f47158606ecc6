"""The step of a Service: its replicas, their rollout, and the ingress before them."""
