"""Runs the tools."""

import os
import subprocess
from pathlib import Path


def attempt(*command, **options):
    """The options are those of `subprocess.run`."""
    command = list(map(str, command))
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def run_tool(*command, expect_failure=False, **options):
    done = attempt(*command, **options)
    assert done.returncode == int(expect_failure), f"{command}: {done.returncode}\n{done.stderr}"
    return done


def snapshot():
    paths = (Path(folder, name) for folder, _, names in os.walk(".") for name in names)
    return {path: path.read_bytes() for path in paths}


def assert_refused(message, *command, **options):
    """Checks too that no file was made or changed."""
    before = snapshot()
    error = run_tool(*command, expect_failure=True, **options).stderr
    assert message in error, error
    assert snapshot() == before
