"""A test cluster made of network namespaces; docs/testing.md is its manual."""

from cluster.client import Cluster
from cluster.layout import ClusterError, Layout, UnavailableError

__all__ = ["Cluster", "ClusterError", "Layout", "UnavailableError"]
