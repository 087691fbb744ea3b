"""The models. Each takes the feed's batches as they are, and is made of Keras's own layers, so it loads anywhere.

A model is a `ModelSpec`, which needs no TensorFlow, and a `Network` in `networks/`, which builds it. The Keras side
of each target is in `objectives/`.
"""
