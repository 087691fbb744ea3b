"""Run a saved model of tables on NumPy, which spares the seconds of TensorFlow's import and walks trees far quicker.

    model.keras ── graph: its layers, in order ── steps: each as a NumPy call
                                               └─ forest: all the trees at once

All is read from `model.keras`, so there is no second copy of the model that could differ.
"""
