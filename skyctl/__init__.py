"""Plan and apply ML clusters and jobs from YAML kept in git."""

__version__ = "0.1.0"
