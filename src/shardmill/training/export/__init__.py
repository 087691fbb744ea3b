"""A model's SavedModel, for TensorFlow Serving. It is made only where Keras is on TensorFlow."""
