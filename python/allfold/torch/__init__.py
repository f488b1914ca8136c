"""The "allfold" backend of torch.distributed."""

from _allfold_torch import register

__all__ = ["register"]
