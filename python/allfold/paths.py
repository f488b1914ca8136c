"""Where the package keeps the library, its headers and the command."""

from pathlib import Path
from typing import Final

PREFIX: Final = Path(__file__).absolute().parent
"""An installation prefix, as CMAKE_PREFIX_PATH takes it."""

INCLUDE: Final = PREFIX / "include"
LIBRARY: Final = PREFIX / "lib/liballfold.so.0"
COMMAND: Final = PREFIX / "bin/allfold"
