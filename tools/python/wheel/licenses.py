"""Copies the licence of all that the wheel bundles: licenses.py FOLDER LIBRARY..."""

from __future__ import annotations

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path


def find_in_debian(library: Path) -> list[Path]:
    """The package's copyright file, and the common licences that it only refers to."""
    if not shutil.which("dpkg-query"):
        return []
    # dpkg lists some files of /usr/lib under /lib, which is a link to it.
    paths = [str(library), str(library).removeprefix("/usr")]
    found = subprocess.run(["dpkg-query", "-S", *paths], capture_output=True, text=True)
    if not found.stdout:
        return []
    notice = Path("/usr/share/doc", found.stdout.partition(":")[0], "copyright")
    if not notice.exists():
        return []
    common = re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", notice.read_text())
    return [notice, *filter(Path.exists, map(Path, sorted(set(common))))]


def find_in_conda(library: Path) -> list[Path]:
    prefix = library.parent.parent
    for record in prefix.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if str(library.relative_to(prefix)) in package["files"]:
            folder = Path(package["extracted_package_dir"], "info", "licenses")
            return [path for path in folder.rglob("*") if path.is_file()]
    return []


def find_given(name: str) -> list[Path]:
    folder = os.environ.get("QNT_LICENSE_DIR")
    return list(Path(folder, name).glob("*")) if folder else []


def copy_nanobind(folder: Path) -> None:
    """It is linked into the extension, with a hash map whose licence is a header's comment."""
    files = {file.name: file for file in importlib.metadata.files("nanobind") or []}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "LICENSE").write_text(files["LICENSE"].read_text())
    comment = files["robin_map.h"].read_text().partition("*/")[0]
    (folder / "LICENSE.robin_map").write_text(re.sub(r"(?m)^[ /]\*+ ?", "", comment))


def main() -> None:
    folder, *libraries = map(Path, sys.argv[1:])
    copy_nanobind(folder / "nanobind")
    for library in libraries:
        name, real = library.name.partition(".so")[0], library.resolve()
        texts = find_given(name) or find_in_debian(real) or find_in_conda(real)
        if not texts:
            sys.exit(
                f"error: the wheel bundles {library}, but no package has its licence; "
                f"put the text in DIR/{name}/, and set QNT_LICENSE_DIR=DIR"
            )
        (folder / name).mkdir(exist_ok=True)
        for text in texts:
            shutil.copyfile(text, folder / name / text.name)


if __name__ == "__main__":
    main()
