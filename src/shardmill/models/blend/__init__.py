"""The default model for tables and texts: boosted trees, linear models and a small network, blended.

    features ── folds ── members ── weights
       └───────────────────┴──────────┴──────  model: one Keras model

The features are Keras layers from the start, and the members learn from what those layers give. So the saved model
reads a row exactly as its members did.
"""
