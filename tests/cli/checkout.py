"""A git repository of the source as it is now, for the tests that build packages from a commit."""

import shutil
from pathlib import Path

import harness


def commit_copy(case, folder):
    """Returns the commit."""
    generated = shutil.ignore_patterns(".git", "build*", "__pycache__", ".*_cache")
    shutil.copytree(
        harness.SOURCE,
        folder,
        symlinks=True,
        ignore=lambda at, names: generated(at, names) if Path(at) == harness.SOURCE else [],
    )
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        case.execute(*git, *step)
    return case.execute(*git, "rev-parse", "HEAD").stdout.strip()
