"""Reading back what was written, and answering questions about it. All of it blocks, and may use threads."""
