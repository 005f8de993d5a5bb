"""Records out: destinations, file types, and ways to publish files."""
