"""Pieces that several models are made of. Each is a few of Keras's own layers and operations."""
