"""What each model reads, and its defaults. It imports no TensorFlow."""
