"""Reaching into a resource: its logs, and its nodes. Neither needs the lease."""
