"""Streams of lines into records people can trust."""
