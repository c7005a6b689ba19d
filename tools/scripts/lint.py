"""Runs every linter. clang-tidy skips files that passed and haven't changed since."""

from __future__ import annotations

import argparse
import functools
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quant-mlir/clang-tidy"


def capture(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


def passes(*command: str | Path) -> bool:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        print(done.stdout + done.stderr, end="", flush=True)
    return done.returncode == 0


def find_files(*patterns: str) -> list[Path]:
    folders = ("docs", "include", "lib", "test", "tools")
    return sorted(p for name in folders for glob in patterns for p in (ROOT / name).rglob(glob))


def find_clang_tool(name: str) -> str:
    return shutil.which(f"{name}-22") or name


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


class ClangTidy:
    def __init__(self, build: Path) -> None:
        self.build = build
        self.tool = find_clang_tool("clang-tidy")
        self.version = capture(self.tool, "--version")

    def find_stamp(self, entry: dict[str, str]) -> Path:
        """The file that exists if the source passed with today's headers and flags."""
        words = entry["command"].split()
        listing = capture("ninja", "-C", self.build, "-t", "deps", words[words.index("-o") + 1])
        paths = [self.build / line.strip() for line in listing.splitlines() if line.startswith(" ")]
        # Another checkout of the same sources has the same stamps.
        command = entry["command"].replace(str(ROOT), "")
        key = hashlib.sha256((self.version + command).encode())
        for path in sorted({ROOT / ".clang-tidy", Path(entry["file"]), *paths}):
            if path.is_relative_to(ROOT) and path.suffix != ".pch":
                key.update(digest(path))
        return CACHE / key.hexdigest()

    def pass_together(self, sources: list[Path], flags: tuple[str, ...]) -> bool:
        """Checks the sources as one file, since walking MLIR's headers takes most of a run."""
        with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=self.build) as joined:
            joined.writelines(source.read_text() for source in sources)
            joined.flush()
            command = [self.tool, f"--config-file={ROOT / '.clang-tidy'}", joined.name, "--"]
            command += [*flags, "-iquote", str(sources[0].parent)]
            done = subprocess.run(command, cwd=self.build, capture_output=True, check=False)
        return done.returncode == 0

    def check_group(self, stamps: dict[Path, Path], flags: tuple[str, ...]) -> bool:
        # Sources may fail together just because their local names clash.
        together = len(stamps) > 1 and self.pass_together(list(stamps), flags)
        for source, stamp in stamps.items():
            if together or passes(self.tool, "--quiet", "-p", self.build, source):
                stamp.touch()
        return all(stamp.exists() for stamp in stamps.values())

    def run(self) -> bool:
        CACHE.mkdir(parents=True, exist_ok=True)
        sources = set(find_files("*.cpp"))
        groups: dict[tuple[Path, tuple[str, ...]], dict[Path, Path]] = {}
        for entry in json.loads((self.build / "compile_commands.json").read_text()):
            source = Path(entry["file"])
            if source in sources and not (stamp := self.find_stamp(entry)).exists():
                words = shlex.split(entry["command"])
                flags = tuple(words[1 : words.index("-o")])
                groups.setdefault((source.parent, flags), {})[source] = stamp
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            jobs = [pool.submit(self.check_group, s, flags) for (_, flags), s in groups.items()]
        return all(job.result() for job in jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--fix", action="store_true", help="only format the code")
    options = parser.parse_args()
    clang_format = [find_clang_tool("clang-format"), *map(str, find_files("*.c", "*.cpp", "*.h"))]
    python = find_files("*.py", "*.pyi")
    if options.fix:
        fixes = [[*clang_format, "-i"], ["ruff", "check", "--fix-only"], ["ruff", "format"]]
        sys.exit(not all(passes(*command) for command in fixes))
    results = {
        "clang-format": passes(*clang_format, "--dry-run", "--Werror"),
        "ruff check": passes("ruff", "check", *python),
        "ruff format": passes("ruff", "format", "--check", *python),
        "mypy": passes(
            "mypy", "--config-file=.mypy.ini", "tools/scripts", "tools/python", "docs/examples"
        ),
        "shellcheck": passes("shellcheck", "tools/dev", ".ci/run"),
        "clang-tidy": ClangTidy(options.build.resolve()).run(),
    }
    for name, result in results.items():
        print(f"{'ok    ' if result else 'FAILED'} {name}")
    print(f"Passed: {sum(results.values())}\nFailed: {len(results) - sum(results.values())}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
