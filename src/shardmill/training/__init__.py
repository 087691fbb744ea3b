"""One run, from its claim to a saved model. Each line uses only those below it.

runs       starts a run, and sends it to the training process
calls      what that process can be asked
trainer    the steps of a run, in order:
  start/     from a checkpoint, an earlier run's weights or nothing, and with which card
  fit/       by the loop or in one call, and then calibrated
  export/    as a SavedModel
scoring/   a model's answers for a split
backends/  one step on TensorFlow or JAX
plan/      the job, and the choices that the settings leave open
hosts/     machines that train together
files/     the run's folder: its claim, checkpoints and model
"""
