"""What a run is to do. It imports no Keras, so flows can hold a job too."""
