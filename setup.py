"""Builds the kernel, if there is a compiler. Everything else is in pyproject.toml."""

from Cython.Build import cythonize
from setuptools import Extension, setup

names = [
    "streamer.traces._kernel",
    "streamer.tables._kernel",
    "streamer.tables._claims",
    "streamer.tables._grouping",
    "streamer.engine._frames",
    "streamer.engine._index",
    "streamer.engine._lines",
    "streamer.logs.compiled._reader",
    "streamer.logs.formats._otlp",
    "streamer.outputs._details",
    "streamer.outputs.sql.sqlite._kernel",
    "streamer.outputs.otlp._kernel",
    "streamer.results._kernel",
    "streamer.runners.daemon._closed_ids",
]
kernels = cythonize([Extension(name, [name.replace(".", "/") + ".pyx"]) for name in names], build_dir="build")
for kernel in kernels:
    kernel.optional = True  # cythonize does not carry this over
setup(ext_modules=kernels)
