"""Builds the kernels: all of them, or none. Everything else is in pyproject.toml."""

import glob
import os
import sys
import zlib
from contextlib import suppress

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

PACKAGE, RECEIPT = "streamer", "kernels.txt"  # streamer/kernel.py reads it
SOURCES = sorted(glob.glob(f"{PACKAGE}/**/*.pyx", recursive=True))
INCLUDED = sorted(glob.glob(f"{PACKAGE}/**/*.pxi", recursive=True))


class AllOrNone(build_ext):
    """Leaves a receipt beside the kernels, with a checksum of each source, once every kernel is built."""

    def run(self) -> None:
        self.parallel = self.parallel or os.cpu_count()
        built_here = [self.get_ext_fullpath(kernel.name) for kernel in self.extensions]
        root = PACKAGE if self.inplace else os.path.join(self.build_lib, PACKAGE)
        receipt, inplace = os.path.join(root, RECEIPT), self.inplace
        with suppress(FileNotFoundError):
            os.unlink(receipt)
        try:
            super().run()
        except (CCompilerError, ExecError, PlatformError) as error:
            self.inplace, self.extensions = inplace, []
            for path in built_here:
                with suppress(FileNotFoundError):
                    os.unlink(path)
            print(f"warning: no kernel is built, so streamer will be slower: {error}", file=sys.stderr)
            return
        with open(receipt, "w") as file:
            for path in SOURCES + INCLUDED:
                with open(path, "rb") as source:
                    file.write(f"{zlib.crc32(source.read())} {os.path.relpath(path, PACKAGE)}\n")


kernels = [Extension(path.removesuffix(".pyx").replace(os.sep, "."), [path]) for path in SOURCES]
setup(ext_modules=cythonize(kernels, build_dir="build"), cmdclass={"build_ext": AllOrNone})
