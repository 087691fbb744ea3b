"""What a record's input is: an image, a table's row, a text, a recording or a file.

Other code asks a `Modality`, and never which kind it is. Nothing here imports TensorFlow or Keras: a modality's
batches are made in `feed/`.
"""
