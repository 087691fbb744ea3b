"""A frozen backbone's features, computed once and kept in the store.

An `Embedder` turns records into features. A `FeatureStore` gives a version's features, and asks the embedder only for
those that the store lacks.
"""
