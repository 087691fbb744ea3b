"""What is predicted from a record: a class, a number, or nothing.

Other code asks a `Target`, and never which task it is. Nothing here imports TensorFlow or Keras: a target names
its Keras side, which is in `models/objectives`.
"""
