"""The models. Each takes the feed's batches as they are, and is made of Keras's own layers, so it loads anywhere."""
