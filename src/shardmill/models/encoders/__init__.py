"""Pretrained transformers, rebuilt from their publishers' files in Keras's own layers, so that they load anywhere."""
