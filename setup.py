# SPDX-License-Identifier: LGPL-2.1-or-later
"""Builds the Python package, with the library's sources compiled into its extension."""
import os
import re
import shlex
import subprocess
from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


def found(path: str, pattern: str) -> str:
    match = re.search(pattern, Path(path).read_text(encoding="utf-8"), re.MULTILINE)
    if not match:
        raise SystemExit(f"setup.py: {path} has nothing like {pattern}")
    return match[1]


LAYERS = found("Makefile", r"^LIB_SRC := .*user/%/\*\.c,([^)]*)\)").split()
PACKAGES = found("Makefile", r"^LIB_PKGS := (.*)").split()


def pkg_config(what: str) -> list[str]:
    try:
        return shlex.split(subprocess.check_output(
            [os.environ.get("PKG_CONFIG", "pkg-config"), what, *PACKAGES], text=True))
    except (OSError, subprocess.CalledProcessError):
        raise SystemExit(f"Building famfs needs pkg-config and the headers of {', '.join(PACKAGES)}"
                         ". On Debian, `scripts/deps python3-dev` installs them.") from None


class Build(build_ext):  # type: ignore[misc]
    """Only compiling needs the libraries: an sdist does not."""

    def build_extension(self, extension: Extension) -> None:
        extension.extra_compile_args += pkg_config("--cflags")
        extension.extra_link_args += pkg_config("--libs")
        super().build_extension(extension)


setup(
    version=found("user/include/famfs.h", r'^#define FAMFS_VERSION "(.*)"'),
    license="LGPL-2.1-or-later",
    license_files=["LICENSES/LGPL-2.1-or-later.txt"],
    package_dir={"": "python"},
    packages=["famfs"],
    package_data={"famfs": ["py.typed", "*.pyi"]},
    include_package_data=False,
    cmdclass={"build_ext": Build},
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build": {"build_base": "build/setup"}},
    ext_modules=[Extension(
        "famfs._native",
        sorted(glob("python/native/*.c") + [source for layer in LAYERS
                                            for source in glob(f"user/{layer}/*.c")]),
        depends=sorted(glob("python/native/*.h") + glob("user/*/*.h") + glob("kmod/uapi/*.h")),
        include_dirs=["user", "user/include", "kmod/uapi"],
        define_macros=[("_GNU_SOURCE", "1")],
        # Hidden, so that another libfamfs in the process is never mixed with this one.
        extra_compile_args=["-std=gnu11", "-include", "user/base/compat.h", "-pthread",
                            "-fvisibility=hidden"],
        extra_link_args=["-pthread", "-Wl,--as-needed"],
        py_limited_api=True,
    )],
)
