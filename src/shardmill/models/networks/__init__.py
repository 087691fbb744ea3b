"""The Keras side of each model: the layers that its spec stands for."""
