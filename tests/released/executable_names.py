"""The flags and configuration keys of the executable that TIDEMILL names, as a user would find them.

Each fact is a line of its own, so that a compatible change only adds lines.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rig import tidemill

NO_KEY = "no_such_key"
KEYS_AT_ONCE = 16  # the executable reports only its first 20 mistakes


def flags(*command: str) -> Iterator[str]:
    """Such as `tidemill export`, `tidemill export --format` and `tidemill export --format word2vec`."""
    name = " ".join(["tidemill", *command])
    yield name
    text = tidemill(*command, "--help").stdout
    options, _, commands = text.partition("\nExample:")[0].partition("\nSubcommands:")
    for spellings, kind in re.findall(r"^ +(-[-\w,]+|[A-Z]+(?= [A-Z]{3}))( \S+)?", options, re.M):
        for flag in spellings.split(","):
            yield f"{name} {flag}"
            for choices in re.findall(r"\{(.+)\}", kind):
                yield from (f"{name} {flag} {choice}" for choice in re.findall(r"(?:^|,)(.[^,]*)", choices))
    for inner in re.findall(r"^  ([a-z][-\w]*)", commands, re.M):
        yield from flags(*command, inner)


def _mistakes(folder: Path, table: list[str], keys: list[str]) -> str:
    """What is said of a file that gives these keys a value of no valid type, and ends with one that does not exist."""
    lines = [".".join(map(json.dumps, [*table, key])) + " = [[]]\n" for key in [*keys, NO_KEY]]
    (folder / "keys.toml").write_text("".join(lines))
    return str(tidemill("decode", "--config", folder / "keys.toml", code=2).stderr)


def _is_unknown(key: str, mistakes: str) -> bool:
    return f'unknown key "{key}"' in mistakes


def _choices(key: str, mistakes: str) -> list[str]:
    return re.findall(r'"(?:[^"\\]|\\.)*"', "".join(re.findall(rf"\b{key}: must be one of (.*)", mistakes)))


def _known(folder: Path, table: list[str], words: list[str]) -> Iterator[tuple[str, list[str]]]:
    """The words that are keys of the table, each with its choices."""
    mistakes = _mistakes(folder, table, words)
    if _is_unknown(NO_KEY, mistakes):
        yield from ((key, _choices(key, mistakes)) for key in words if not _is_unknown(key, mistakes))
    else:  # the report was cut short
        assert len(words) > 1, mistakes
        yield from _known(folder, table, words[: len(words) // 2])
        yield from _known(folder, table, words[len(words) // 2 :])


def keys(folder: Path, words: Iterable[str], *table: str) -> Iterator[str]:
    """The keys that are made of `words`, such as `models.NAME.source.format` and `mqtt.version = "5"`."""
    words = sorted(set(words))
    for start in range(0, len(words), KEYS_AT_ONCE):
        for key, choices in _known(folder, list(table), words[start : start + KEYS_AT_ONCE]):
            name = ".".join([*table, key])
            yield name
            yield from (f"{name} = {choice}" for choice in choices)
            # It may be a table: of fixed keys, or of values or tables that the user names.
            within = _mistakes(folder, [*table, key], [])
            yield from (f"{name}.NAME = {choice}" for choice in _choices(NO_KEY, within))
            if _is_unknown(NO_KEY, within):
                yield from keys(folder, words, *table, key)
            elif _is_unknown(NO_KEY, _mistakes(folder, [*table, key, "NAME"], [])):
                yield from keys(folder, words, *table, key, "NAME")
