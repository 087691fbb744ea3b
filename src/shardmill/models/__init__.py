"""The models. Each takes the feed's batches as they are, and is made of Keras's own layers, so it loads anywhere.

A model is a `ModelSpec` in `specs/`, which needs no TensorFlow, and its Keras side: a `Network` in `networks/`, or the
`blend/`. Both are made of `layers/`, and end as their target's `objectives/` say.
"""
