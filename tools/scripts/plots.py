"""Draws the plots of the docs from the tables that the benchmarks print."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import pyplot

__all__ = ["BLUE", "GREY", "pyplot", "save"]

BLUE, GREY, ORANGE = "#0072b2", "#999999", "#d55e00"

matplotlib.use("svg")
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "qnt", "font.size": 9})
matplotlib.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})


def save(figure: Any, path: Path) -> None:
    figure.tight_layout()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def read_rows(path: Path) -> list[list[str]]:
    lines = (line for line in path.read_text().splitlines() if line.startswith("| "))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def plot_sweep(rows: list[list[str]], path: Path, unit: str) -> None:
    figure, panel = pyplot.subplots(figsize=(8, 4))
    for index, row in enumerate(row for row in rows if row[1] == "M" and len(row) == 4):
        points = [map(float, point.split(":")) for point in row[3].split()]
        panel.loglog(*zip(*points, strict=True), "-" if index < 10 else "--", label=row[0])
    panel.set(xlabel="M", ylabel=unit)
    panel.set_xscale("log", base=2)
    panel.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    save(figure, path)


def plot_roofline(rows: list[list[str]], path: Path) -> None:
    """Each cell at the M where it was timed, below its format's two limits."""
    cells: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        if len(row) > 7 and row[2] == "geomean":
            cells.setdefault(row[0], []).append((float(row[3]), float(row[7])))
    figure, panels = pyplot.subplots(3, 4, figsize=(9, 6), sharex=True, sharey=True)
    for panel, (name, ((cold, memory), (few, _), (many, peak))) in zip(
        panels.flat, cells.items(), strict=False
    ):
        panel.loglog([1, max(peak / memory, 1), 128], [min(memory, peak), peak, peak], color=GREY)
        panel.loglog([1, 8, 128], [cold, few, many], "o", color=BLUE)
        panel.set_title(name)
    figure.supxlabel("M: multiply-adds for each weight that is read")
    figure.supylabel("GMAC/s")
    save(figure, path)


def plot_quality(rows: list[list[str]], path: Path) -> None:
    """One series for each tool, without and with samples."""
    figure, panel = pyplot.subplots(figsize=(8, 4.5))
    series: dict[tuple[str, bool], list[tuple[float, float, str]]] = {}
    for recipe, _, bits, _, divergence, _ in rows[1:]:
        tool, _, name = recipe.removesuffix("+samples").rpartition(":")
        if float(divergence) > 0:
            key = (tool or "quant-mlir", recipe.endswith("+samples"))
            series.setdefault(key, []).append((float(bits), float(divergence), name))
    for (tool, has_samples), points in series.items():
        color = {"quant-mlir": BLUE, "llama.cpp": GREY}.get(tool, ORANGE)
        x, y, _ = zip(*points, strict=True)
        label, fill = tool + " with samples" * has_samples, color if has_samples else "none"
        panel.semilogy(x, y, "o", color=color, markerfacecolor=fill, label=label)
    for point in series.get(("quant-mlir", False), []):
        panel.annotate(point[2], point[:2], (5, -2), textcoords="offset points", color=BLUE)
    panel.set(xlabel="Bits a weight", ylabel="KL divergence from f32")
    panel.legend(frameon=False)
    save(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["sweep", "roofline", "quality"])
    parser.add_argument("tables", type=Path, help="the output of that benchmark")
    parser.add_argument("output", type=Path, help="an .svg file")
    parser.add_argument("--unit", default="GMAC/s")
    options = parser.parse_args()
    if options.kind == "sweep":
        plot_sweep(read_rows(options.tables), options.output, options.unit)
    else:
        plot = plot_roofline if options.kind == "roofline" else plot_quality
        plot(read_rows(options.tables), options.output)


if __name__ == "__main__":
    main()
