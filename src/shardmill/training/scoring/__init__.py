"""Run a trained model, or its backbone, over the records of a version."""
