"""Pretrained backbones for texts and recordings, rebuilt in Keras's own layers from their publishers' files."""
