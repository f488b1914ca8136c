"""Compiles the backend against the PyTorch that is running, and caches it."""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from allfold import paths

SOURCE = paths.PREFIX / "share/allfold/torch"
OLDEST_TORCH = "2.11"
_MODULE = "_allfold_backend"


class BuildError(RuntimeError):
    """The backend cannot be compiled."""


def _torch_folder() -> Path:
    import torch

    return Path(torch.__file__).parent


def _cuda_headers() -> Path | None:
    """Only the allocator's header needs them. PyPI's torch brings a whole set with triton."""
    import torch

    if not torch.version.cuda:
        return None
    triton = importlib.util.find_spec("triton")
    folders = [
        *(Path(os.environ[name], "include") for name in ["CUDA_HOME"] if name in os.environ),
        *sorted(_torch_folder().parent.glob("nvidia/cu*/include")),
        *Path(sys.prefix).glob("targets/*/include"),
        *(
            [Path(triton.origin).parent / "backends/nvidia/include"]
            if triton and triton.origin
            else []
        ),
        Path("/usr/local/cuda/include"),
        Path("/usr/include"),
    ]
    needed = ["cuda.h", "cuda_runtime.h", "crt/host_config.h"]
    return next((each for each in folders if all((each / name).exists() for name in needed)), None)


def _options() -> list[str]:
    import torch

    return [
        *("-std=c++20", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-pipe"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *([] if torch.version.debug else ["-DNDEBUG"]),
        *(["-DALLFOLD_TORCH_CUDA_HEADERS"] if _cuda_headers() else []),
        *(
            ["-DALLFOLD_TORCH_GATHER_SINGLE"]
            if hasattr(torch.distributed.ProcessGroup, "gather_single")
            else []
        ),
    ]


def _command(output: Path) -> list[str]:
    """It names no run path: the libraries are loaded already, wherever they have moved."""
    compiler = shlex.split(os.environ.get("CXX", "")) or [
        next(filter(shutil.which, ["c++", "g++", "clang++"]), "c++")
    ]
    if not shutil.which(compiler[0]):
        raise BuildError(
            f"allfold compiles its PyTorch backend at first use, and found no C++ compiler "
            f"({compiler[0]}). Install g++ or set CXX, or run `python -m allfold.torch` on a like "
            f"machine that has one and copy {cache_folder()}."
        )
    python = Path(sysconfig.get_path("include"))
    if not (python / "Python.h").exists():
        raise BuildError(
            f"allfold compiles its PyTorch backend at first use, and found no Python.h in "
            f"{python}. On Debian and Ubuntu, install python3-dev."
        )
    torch, cuda = _torch_folder(), _cuda_headers()
    # conda keeps pybind11 apart from torch, and under the prefix.
    headers = [torch / "include", python, *([cuda] if cuda else []), Path(sys.prefix, "include")]
    return [
        *compiler,
        *_options(),
        *(f"-I{paths.INCLUDE}", f"-I{SOURCE / 'lean'}"),
        # Naming the compiler's own folder would break its #include_next.
        *(f"-isystem{folder}" for folder in headers if folder != Path("/usr/include")),
        *("-x", "c++", "-", "-x", "none", "-o", str(output), str(paths.LIBRARY)),
        *(f"-L{torch / 'lib'}", "-lc10", "-ltorch_cpu", "-ldl", *(["-lc10_cuda"] if cuda else [])),
    ]


def cache_folder() -> Path:
    root = os.environ.get("TORCH_EXTENSIONS_DIR")
    default = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root or default, "allfold").absolute()


def cached_path() -> Path:
    """Its name holds a digest of all that the binary depends on."""
    import torch

    libraries = [_torch_folder() / f"lib/lib{name}.so" for name in ("torch_cpu", "torch_python")]
    facts = [
        *(torch.__version__, torch.version.git_version, torch.version.cuda),
        [library.stat().st_size for library in libraries],
        *(sysconfig.get_config_var("EXT_SUFFIX"), os.confstr("CS_GNU_LIBC_VERSION")),
        _options(),
    ]
    digest = hashlib.sha256(repr(facts).encode())
    sources = sorted(file for file in SOURCE.rglob("*") if file.suffix in (".cpp", ".h", ".hpp"))
    for file in [*sources, paths.INCLUDE / "allfold.h", Path(__file__)]:
        digest.update(file.read_bytes())
    return cache_folder() / f"torch-{torch.__version__}-{digest.hexdigest()[:20]}.so"


@contextlib.contextmanager
def _workshop(target: Path) -> Iterator[Path]:
    """An empty folder, for one builder at a time. The kernel frees a killed builder's lock."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_suffix(".lock").open("a") as lock:
        # On a file system without locks every rank builds, which is only slower.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
            for stale in target.parent.glob(f"{target.stem}.part*"):
                shutil.rmtree(stale)
        with tempfile.TemporaryDirectory(prefix=f"{target.stem}.part", dir=target.parent) as folder:
            yield Path(folder)


def _compile(output: Path) -> None:
    command = _command(output)
    print(f"allfold: compiling the PyTorch backend, once, into {cache_folder()}", file=sys.stderr)
    # As one unit, since PyTorch's headers take most of the time.
    unit = "".join(f'#include "{file}"\n' for file in sorted(SOURCE.glob("*.cpp")))
    done = subprocess.run(command, input=unit, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BuildError(
            f"allfold cannot compile its PyTorch backend, which needs a C++20 compiler:\n"
            f"{shlex.join(command)}\n{done.stderr[:4000]}"
        )
    with output.open("rb") as written:
        os.fsync(written.fileno())


def build() -> Path:
    import torch

    if torch.__version__ < OLDEST_TORCH:
        raise BuildError(f"allfold needs PyTorch {OLDEST_TORCH} or later, not {torch.__version__}")
    target = cached_path()
    if target.exists():
        return target
    try:
        with _workshop(target) as folder:
            if not target.exists():
                _compile(folder / target.name)
                (folder / target.name).replace(target)
    except OSError as error:
        raise BuildError(
            f"allfold cannot build its PyTorch backend in {target.parent}: {error}. "
            "TORCH_EXTENSIONS_DIR names another folder."
        ) from error
    return target


@functools.cache
def load() -> ModuleType:
    path = build()
    ctypes.CDLL(str(paths.LIBRARY))
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec and spec.loader
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise BuildError(f"allfold cannot load {path}; delete it to rebuild it: {error}") from error
    return module
