"""The machines that train one model together. It imports no Keras."""
