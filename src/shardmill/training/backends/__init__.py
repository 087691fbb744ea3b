"""What Keras leaves to TensorFlow or JAX: devices, compiling, gradients and collectives. A process has one of them."""
