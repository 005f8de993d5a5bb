"""Following files as they grow, rotate and vanish. It is all blocking code, for a thread."""
