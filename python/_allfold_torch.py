"""Makes the name "allfold" known to torch.distributed.

Every `import torch` runs `register`, before torch is whole. So this file lies outside the package
and loads nothing, and all that can fail waits for the first process group.
"""

import warnings
from typing import Any


def _create(options: Any, _backend_options: object) -> Any:
    from allfold.torch.group import create

    return create(options)


class _Plugins(dict[str, Any]):
    """Where keys() shows any plug-in, PyTorch 2.11 gives "cpu:gloo" no default backend."""

    def keys(self) -> Any:
        return [name for name in self if name != "ALLFOLD"]


def register() -> None:
    """A program calls this only with TORCH_DEVICE_BACKEND_AUTOLOAD=0."""
    try:
        import torch.distributed as dist

        if not dist.is_available():
            return
        backends = dist.Backend
        backends.register_backend("allfold", _create, extended_api=True, devices=["cpu", "cuda"])
        if not hasattr(dist.distributed_c10d, "_get_default_backend_type_for_backend_config"):
            backends._plugins = _Plugins(backends._plugins)
    except Exception as error:
        warnings.warn(f"allfold cannot register its PyTorch backend: {error!r}", stacklevel=2)
