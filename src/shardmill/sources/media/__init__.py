"""Items that are images, recordings, texts or other whole files: check each, and encode it."""
