"""What runs in the training process: one run, on the devices of one back end, on one host or several."""
