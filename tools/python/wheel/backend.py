"""The build backend: scikit-build-core's, with a manylinux tag on the wheel."""

from __future__ import annotations

from typing import Any

from packaging.tags import sys_tags
from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

Settings = dict[str, Any] | None


def add_tag(given: Settings) -> Settings:
    """The wheel bundles this system's libraries, so it needs a glibc as new as this one."""
    # The first such tag is that of this system's own glibc. One with musl has none.
    tag = next((tag for tag in sys_tags() if tag.platform.startswith("manylinux_")), None)
    return {"wheel.tags": str(tag), **(given or {})} if tag else given


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings = None
) -> Any:
    return build.prepare_metadata_for_build_wheel(metadata_directory, add_tag(config_settings))


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> Any:
    return build.build_wheel(wheel_directory, add_tag(config_settings), metadata_directory)
