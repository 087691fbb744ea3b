"""Runs, seen from outside the training process: start or resume one, judge it, promote it. No TensorFlow."""
