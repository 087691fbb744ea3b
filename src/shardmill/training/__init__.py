"""What runs in the training process. Only this package and `feed` import TensorFlow."""
