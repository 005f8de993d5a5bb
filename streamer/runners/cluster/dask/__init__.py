"""All that streamer knows of Dask."""
