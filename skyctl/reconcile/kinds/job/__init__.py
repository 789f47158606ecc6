"""The steps of a Job, a sweep and a schedule. Replicas and gateways run as Jobs too."""
