"""Data types, under the names that NumPy, PyTorch, CuPy and JAX share."""

from typing import Any, NamedTuple

from allfold._errors import ArgumentError


class Dtype(NamedTuple):
    element: str  # the library's name; a complex number is two elements
    code: int  # DLPack's
    bits: int


TABLE = {
    **{f"int{bits}": Dtype(f"i{bits}", 0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": Dtype(f"u{bits}", 1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": Dtype(f"f{bits}", 2, bits) for bits in (16, 32, 64)},
    **{f"complex{bits}": Dtype(f"f{bits // 2}", 5, bits) for bits in (32, 64, 128)},
    "bfloat16": Dtype("bf16", 4, 16),
    "bool": Dtype("bool", 6, 8),
    "float8_e4m3fn": Dtype("f8e4m3", 10, 8),
    "float8_e5m2": Dtype("f8e5m2", 12, 8),
}
_ALIASES = {"float": "float64", "int": "int64", "complex": "complex128", "bool_": "bool"}


def name_of(dtype: Any) -> str:
    """Takes a name, a scalar type, or any of those libraries' dtypes."""
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    name = _ALIASES.get(name, name)
    if name not in TABLE:
        raise ArgumentError(f"the type {dtype} is not one of {', '.join(TABLE)}")
    return name
