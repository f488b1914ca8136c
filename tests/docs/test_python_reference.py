"""The page on Python names all that the package offers."""

import inspect
import re
import sys

import manual

import harness

try:
    import allfold.torch
except ImportError:
    print("skipped: the Python package was not built")
    sys.exit(harness.SKIPPED)


def public(names):
    return {name for name in names if not name.startswith("_")}


def offered(thing):
    """The members of a class, and the parameters of it and of its methods, or of a function."""
    names, functions = set(), [thing]
    if inspect.isclass(thing):
        own = [each for each in thing.__mro__ if each.__module__.startswith("allfold")]
        names = public(
            name for each in own for name in [*vars(each), *inspect.get_annotations(each)]
        )
        functions = [getattr(thing, name, None) for name in [*names, "__init__"]]
    for function in functions:
        if inspect.isfunction(function) or inspect.ismethod(function):
            kinds = inspect.signature(function).parameters
            names |= {name for name, each in kinds.items() if each.kind == each.KEYWORD_ONLY}
    return names


class PythonReference(harness.Case):
    def test_every_public_name_member_and_keyword_is_on_the_page(self):
        page = manual.DOCS / "python.md"
        code = re.findall(r"`[^`\n]+`", manual.prose(page)) + [t for _, t in manual.blocks(page)]
        named = set(re.findall(r"\w+", " ".join(code)))
        missing = public(name for name in vars(allfold.paths) if name.isupper()) - named
        for module in (allfold, allfold.torch):
            for name in module.__all__:
                missing |= {f"{name}.{each}" for each in offered(getattr(module, name)) - named}
                missing |= {name} - named
        self.assertIn("allreduce", offered(allfold.Comm))
        self.assertFalse(missing, sorted(missing))


if __name__ == "__main__":
    harness.main()
