"""The Python API. Its public names are listed in `streamer/__init__.py`."""
