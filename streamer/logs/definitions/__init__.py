"""What is known about producers and wrappers, as data, and what that data means."""
