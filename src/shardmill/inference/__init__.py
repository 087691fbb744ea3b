"""Use a trained model on raw input."""
