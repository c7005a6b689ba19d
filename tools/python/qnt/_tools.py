"""Running the command-line tools that come with the package."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

from . import _native

TOOLS = Path(__file__).parent / "bin"


def run_tool(name: str | Path, *arguments: str, text: str = "", warns: bool = False) -> str:
    """Gives its output. Its diagnostics become the error of a failure, or else any warning."""
    command = [str(TOOLS / name), *arguments]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    message = re.sub("(?m)^<stdin>", "<mlir>", done.stderr.decode(errors="replace"))
    if done.returncode:
        raise _native.Error(message)
    if warns and message:
        warnings.warn(message, stacklevel=3)
    return done.stdout.decode()


def check_parses(text: str) -> None:
    """Some malformed text crashes upstream's parsers, so another process tries it first."""
    flags = ["--mlir-print-op-on-diagnostic=false", "--emit-bytecode", "-o", os.devnull]
    run_tool("quant-opt", *flags, text=text)


def run_passes(text: str, pipeline: str) -> str:
    """Runs any of upstream's passes and ours, as in "qnt-raise-quantized, canonicalize".

    Remarks become one warning.
    """
    if not re.match(r"\s*builtin\.module\s*\(", pipeline):
        pipeline = f"builtin.module({pipeline})"
    flags = ["--mlir-print-op-on-diagnostic=false", f"--pass-pipeline={pipeline}"]
    return run_tool("quant-opt", *flags, text=text, warns=True)


def main() -> None:
    """Starts the tool that the script is named after."""
    tool = TOOLS / Path(sys.argv[0]).name
    os.execv(tool, [str(tool), *sys.argv[1:]])
