"""Runs every linter. clang-tidy skips files that passed and haven't changed since."""

from __future__ import annotations

import argparse
import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache" / "clang-tidy"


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


def run_clang_tidy(build: Path) -> bool:
    tool = find_clang_tool("clang-tidy")
    version = capture(tool, "--version")
    CACHE.mkdir(parents=True, exist_ok=True)

    def check(entry: dict[str, str]) -> bool:
        words = entry["command"].split()
        listing = capture("ninja", "-C", build, "-t", "deps", words[words.index("-o") + 1])
        paths = [build / line.strip() for line in listing.splitlines() if line.startswith(" ")]
        key = hashlib.sha256((version + entry["command"]).encode())
        for path in sorted({ROOT / ".clang-tidy", Path(entry["file"]), *paths}):
            if path.is_relative_to(ROOT) and path.suffix != ".pch":
                key.update(digest(path))
        stamp = CACHE / key.hexdigest()
        if not stamp.exists() and passes(tool, "--quiet", "-p", build, entry["file"]):
            stamp.touch()
        return stamp.exists()

    entries = json.loads((build / "compile_commands.json").read_text())
    sources = set(find_files("*.cpp"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return all(list(pool.map(check, [e for e in entries if Path(e["file"]) in sources])))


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
            "mypy", "--config-file=.mypy.ini", "tools/scripts", "tools/python/qnt", "docs/examples"
        ),
        "shellcheck": passes("shellcheck", "tools/dev", ".ci/run"),
        "clang-tidy": run_clang_tidy(options.build.resolve()),
    }
    for name, result in results.items():
        print(f"{'ok    ' if result else 'FAILED'} {name}")
    print(f"Passed: {sum(results.values())}\nFailed: {len(results) - sum(results.values())}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
