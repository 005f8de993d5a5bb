"""CSV, schemas and validation. No I/O."""
