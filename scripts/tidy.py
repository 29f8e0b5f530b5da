"""Runs clang-tidy on every C++ source of a build folder, and remembers which came out clean.

Most of clang-tidy's time goes on the libraries' headers, so sources that use the same large ones are checked as
one file. They are pasted into it and not included, since some checks look only at the main file. A joint check can
only clear a source: whatever it doubts is checked again alone, and only those findings are printed.
"""

import argparse
import bisect
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, chain, pairwise, starmap
from pathlib import Path

CHECKS = Path(__file__).resolve().parents[1] / ".clang-tidy"
TIDY = "clang-tidy-19"
COMPILER = "clang++-19"
CODE_GENERATION = re.compile(r"-O\d|-fPI[CE]|-fno-trapping-math")
# Folders of server/ that are checked together. As one file, all of them would take too much memory.
FAMILIES = {
    "base": 1,
    "compute": 1,
    "learn": 1,
    "cluster": 2,
    "incidents": 2,
    "pipeline": 2,
    "store": 2,
    "transport": 2,
}
UNQUALIFIED = re.compile(r"(?<![\w.])(?<!->)(?<!::)k?[A-Z]\w*")
DECLARED = re.compile(r"^(?=[\w\[])[^=;{\n]*?[ *&](k?[A-Z]\w*)(?=[(\[;]| =| ?\{| : | final)", re.M)


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...]
    build: Path


def compiled_as(path: Path) -> list[Path]:
    """The sources that a unity build has joined into this one, or else itself."""
    if path.parent.name != "Unity":
        return [path]
    return [Path(name) for name in re.findall(r'^#include "(.+)"', text(path), re.M)]


def project_sources(build: Path) -> list[Source]:
    """Generated code is not ours to fix, and this clang-tidy cannot read CUDA 13."""
    found = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = tuple(flag for flag in words[1 : words.index("-o")] if not CODE_GENERATION.fullmatch(flag))
        paths = compiled_as(Path(entry["file"]))
        found += [Source(path, flags, build) for path in paths if path.suffix == ".cc" and build not in path.parents]
    return list(dict.fromkeys(found))


@cache
def text(path: Path) -> str:
    return path.read_text()


@cache
def included_by(path: Path, folders: tuple[Path, ...]) -> list[Path]:
    """Read from the text, because the build's own record is missing or stale for whatever it has not just compiled."""
    names = re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text(path), re.M)
    return [file.resolve() for name in names for folder in (path.parent, *folders) if (file := folder / name).is_file()]


def headers(source: Source) -> list[Path]:
    """The project's own and its generated ones, however deeply included."""
    system = [Path(folder) for flag, folder in pairwise(source.flags) if flag == "-isystem"]
    folders = [Path(flag[2:]) for flag in source.flags if flag.startswith("-I")]
    folders += [folder for folder in system if source.build in folder.parents]
    files = [source.path]
    for file in files:
        files += [header for header in included_by(file, tuple(folders)) if header not in files]
    return files[1:]


def receipt(source: Source) -> Path:
    """The file that exists once this source has been clean with these flags, headers and checks."""
    inputs = [*source.flags, *map(text, [CHECKS, Path(__file__), source.path, *headers(source)])]
    return source.build / "tidy" / hashlib.sha256("\0".join(inputs).encode()).hexdigest()


@dataclass(frozen=True)
class JointFile:
    path: Path
    sources: list[Source]
    last_lines: list[int]

    def flags(self) -> list[str]:
        folders = dict.fromkeys(source.path.parent for source in self.sources)
        every = chain.from_iterable(dict.fromkeys(source.flags for source in self.sources))
        return [*every, *(f"-iquote{folder}" for folder in folders)]

    def source_at(self, line: str) -> Source:
        return self.sources[bisect.bisect_left(self.last_lines, int(line))]


def private_names(code: str) -> set[str]:
    """What the unnamed namespaces declare. In formatted code, each such declaration starts a line."""
    blocks = re.findall(r"^namespace \{$(.*?)^\}  // namespace$", code, re.M | re.S)
    return {name for block in blocks for name in DECLARED.findall(block)}


@cache
def names_in(path: Path) -> set[str]:
    return set(UNQUALIFIED.findall(text(path)))


def kept_apart(sources: list[Source]) -> list[str]:
    """The text of each, with a number on every private name that means something else to another."""
    users = Counter(name for source in sources for name in names_in(source.path))
    in_headers = {source: {name for header in headers(source) for name in names_in(header)} for source in sources}
    in_any_header = set().union(*in_headers.values())

    def numbered(number: int, source: Source) -> str:
        code, foreign = text(source.path), in_any_header - in_headers[source]
        taken = {name for name in private_names(code) if users[name] > 1 or name in foreign}
        return UNQUALIFIED.sub(lambda name: f"{name[0]}_{number}" if name[0] in taken else name[0], code)

    return list(starmap(numbered, enumerate(sources)))


@contextmanager
def joined(sources: list[Source]) -> Iterator[JointFile]:
    parts = [code + "\n" for code in kept_apart(sources)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "joint.cc"
        path.write_text("".join(parts))
        yield JointFile(path, sources, list(accumulate(part.count("\n") for part in parts)))


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def clashing(sources: list[Source]) -> set[Source]:
    """Those that do not compile in company. Parsing costs a third of what checking does, so it is tried first."""
    with joined(sources) as joint:
        done = run(COMPILER, *joint.flags(), "-fsyntax-only", "-w", "-ferror-limit=0", joint.path)
    if done.returncode == 0:
        return set()
    # An error in a header follows the line that included it.
    place = rf"^(?:In file included from )?{re.escape(str(joint.path))}:(\d+):(?:$|\d+: (?:fatal )?error)"
    errors = re.sub(r"(^In file included from .*\n)+.*: note: ", "", done.stderr, flags=re.M)
    return set(map(joint.source_at, re.findall(place, errors, re.M))) or set(sources[len(sources) // 2 :])


def batches(sources: list[Source]) -> list[list[Source]]:
    """Divides sources into lists that compile as one file."""
    later = clashing(sources) if len(sources) > 1 else set()
    if not later:
        return [sources]
    if len(later) == len(sources):
        return [[source] for source in sources]
    return [
        *batches([each for each in sources if each not in later]),
        *batches([each for each in sources if each in later]),
    ]


def doubted(sources: list[Source]) -> list[Source]:
    """Those that a joint check does not clear."""
    if len(sources) == 1:
        return sources
    with joined(sources) as joint:
        done = run(TIDY, "--quiet", f"--config-file={CHECKS}", joint.path, "--", *joint.flags())
    if done.returncode == 0:
        return []
    places = re.findall(r"^(.+?):(\d+):\d+: error: ", done.stdout, re.M)
    cut_short = done.returncode != 1 or "[clang-diagnostic-error]" in done.stdout
    if cut_short or {file for file, _ in places} != {str(joint.path)}:
        return sources
    return list({joint.source_at(line) for _, line in places})


def clean_alone(source: Source) -> bool:
    done = run(TIDY, "--quiet", f"--config-file={CHECKS}", source.path, "--", *source.flags)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def company(source: Source) -> object:
    """What a source must have in common with those that it is checked with."""
    # A macro or a pragma would reach into the sources after it.
    if re.search(r"^\s*#\s*(define|undef|pragma)\b", text(source.path), re.M):
        return source
    if re.search(r"^int main\(", text(source.path), re.M):
        return source
    if any("cuda" in flag for flag in source.flags):  # the emulation has headers of the same names
        return source.flags
    parts = source.path.relative_to(source.build.parent).parts
    generated = any(header.name.endswith(".pb.h") for header in headers(source))
    if parts[0] == "tests" or generated:
        return parts[0] == "tests", generated
    return FAMILIES.get(parts[1])


def groups(sources: list[Source]) -> list[list[Source]]:
    """The largest first, so that no core is left with a long job at the end."""
    alike: dict[object, list[Source]] = defaultdict(list)
    for source in sources:
        alike[company(source)].append(source)
    return sorted(alike.values(), key=len, reverse=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("only", type=Path, nargs="*", help="check only these files, or those in these folders")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_intermixed_args()
    build, only = arguments.build.resolve(), {path.resolve() for path in arguments.only}
    (build / "tidy").mkdir(exist_ok=True)
    sources = [each for each in project_sources(build) if not only or only & {each.path, *each.path.parents}]
    receipts = {source: receipt(source) for source in sources}
    due = [source for source in sources if not receipts[source].exists()]

    with ThreadPoolExecutor(arguments.jobs) as pool:
        together = [batch for group in pool.map(batches, groups(due)) for batch in group]
        alone = [source for batch in pool.map(doubted, sorted(together, key=len, reverse=True)) for source in batch]
        faulty = {source for source, clean in zip(alone, pool.map(clean_alone, alone), strict=True) if not clean}
    for source in set(due) - faulty:
        receipts[source].touch()

    print(f"clang-tidy: {len(sources) - len(faulty)} of {len(sources)} sources are clean", end="; ")
    print(f"{len(due) - len(alone)} were checked jointly and {len(alone)} alone")
    return 0 if sources and not faulty else 1


if __name__ == "__main__":
    sys.exit(main())
