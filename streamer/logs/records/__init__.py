"""From lines to span records: unwrapping, assembling and interpreting them."""
