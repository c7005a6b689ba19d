"""Running the command-line tools that come with the package."""

import os
import re
import subprocess
import sys
from pathlib import Path

from . import _native

TOOLS = Path(__file__).parent / "bin"


def run_tool(name: str | Path, *arguments: str, text: str = "") -> str:
    """Gives its output. Its diagnostics become the error of a failure."""
    command = [str(TOOLS / name), *arguments]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if done.returncode:
        message = done.stderr.decode(errors="replace")
        raise _native.Error(re.sub("(?m)^<stdin>", "<mlir>", message))
    return done.stdout.decode()


def check_parses(text: str) -> None:
    """Some malformed text crashes upstream's parsers, so another process tries it first."""
    flags = ["--mlir-print-op-on-diagnostic=false", "--emit-bytecode", "-o", os.devnull]
    run_tool("quant-opt", *flags, text=text)


def main() -> None:
    """Starts the tool that the script is named after."""
    tool = TOOLS / Path(sys.argv[0]).name
    os.execv(tool, [str(tool), *sys.argv[1:]])
