"""A test cluster made of network namespaces; docs/testing.md is its manual."""

from cluster.client import Cluster, UnavailableError
from cluster.layout import ClusterError, Layout

__all__ = ["Cluster", "ClusterError", "Layout", "UnavailableError"]
