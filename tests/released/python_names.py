"""The public names of the Python client, with what callers may rely on of their parameters."""

import importlib
import inspect
import re
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

PROTOCOLS = {"__contains__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__", "__next__"}


def _parameters(name: str, function: Any) -> Iterator[str]:
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name}({'*' if each.kind == each.VAR_POSITIONAL else '**'})"
            continue
        if each.kind != each.POSITIONAL_ONLY:
            yield f"{name}({each.name}) by name"
        if each.kind != each.KEYWORD_ONLY:
            yield f"{name}({each.name}) at {position}"
        if each.default is not each.empty:
            yield f"{name}({each.name}) optional"


def _members(name: str, kind: type) -> Iterator[str]:
    yield from _parameters(name, kind)
    yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:-1] if not base.__name__.startswith("_"))
    for owner in (base for base in kind.__mro__ if base.__module__.partition(".")[0] == "tidemill"):
        assigned = re.findall(r"\bself\.(\w+)(?:: [^=\n]+)? = ", inspect.getsource(owner))
        for member in {*vars(owner), *inspect.get_annotations(owner), *assigned}:
            if member in PROTOCOLS or not member.startswith("_"):
                yield f"{name}.{member}"
                if member not in PROTOCOLS and inspect.isroutine(function := getattr(kind, member, None)):
                    yield from _parameters(f"{name}.{member}", function)


def python_names(checkout: Path) -> Iterator[str]:
    """Such as `Client.send`, `Client.send(row) at 0` and `Client.send(device) optional`."""
    runpy.run_path(str(checkout / "client/python/hatch_build.py"))["compile_api"]()
    sys.path.insert(0, str(checkout / "client/python/src"))
    package = importlib.import_module("tidemill")
    for name in package.__all__:
        value = getattr(package, name)
        yield name
        if inspect.isclass(value):
            yield from _members(name, value)
        elif inspect.isfunction(value):
            yield from _parameters(name, value)
        else:
            yield from (f"{name} may be {choice!r}" for choice in get_args(value))
