"""The Keras side of each target: a model's last layer, its loss, and what it serves."""
