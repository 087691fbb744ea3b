"""Formats that change the frames of another: by the file's path, by the user's function, or for a model."""
