"""A progress bar on a terminal."""

from __future__ import annotations

import sys

WIDTH = 40


def show_progress(label: str, done: int, total: int) -> None:
    """Clears the line once all is done."""
    if sys.stderr and sys.stderr.isatty():
        bar = f"{label} [{'#' * (WIDTH * done // total):{WIDTH}}] {done}/{total}"
        print(f"\r\033[K{bar * (done < total)}", end="", file=sys.stderr, flush=True)
