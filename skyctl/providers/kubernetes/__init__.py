"""Nodes as pods. A Job's attempt is an Indexed Job, a long-lived unit is a StatefulSet."""

from skyctl.providers.kubernetes.provider import KubernetesProvider

__all__ = ["KubernetesProvider"]
