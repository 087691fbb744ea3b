"""A source's files: list them, match their paths with patterns, and open them as bytes or as text."""
