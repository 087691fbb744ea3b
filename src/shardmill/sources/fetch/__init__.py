"""Make a source readable as files: download it, and unpack it."""
