"""Deciding from the start of a log how it is read, and telling the user."""
