"""The step of a Cluster, which is also that of a Pool's worker."""
