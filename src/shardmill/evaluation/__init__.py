"""How good a model is: its scores and report, and the verdict on whether it goes into use."""
