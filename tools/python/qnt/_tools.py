"""Starts the command-line tool that the script is named after."""

import os
import sys
from pathlib import Path


def main() -> None:
    tool = Path(__file__).parent / "bin" / Path(sys.argv[0]).name
    os.execv(tool, [str(tool), *sys.argv[1:]])
