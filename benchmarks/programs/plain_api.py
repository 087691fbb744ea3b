"""The server that a team would write: FastAPI, and a call of the Keras model for each request."""

import sys

import keras
import numpy as np
import uvicorn
from fastapi import FastAPI

path, port, how = sys.argv[1:]
model, app = keras.saving.load_model(path, compile=False), FastAPI()


def tensor(cells, dtype):
    if dtype == "string":
        return keras.ops.convert_to_tensor([cell or "" for cell in cells], "string")
    return keras.ops.convert_to_tensor(np.array(cells, float), dtype)


@app.get("/health")
def health():
    return {}


@app.post("/predict")
def predict(body: dict):
    rows = body["rows"]
    batch = {name: tensor([row.get(name, 0) for row in rows], spec.dtype) for name, spec in model.input.items()}
    outputs = model.predict_on_batch(batch) if how == "compiled" else model(batch)
    return {"probabilities": np.asarray(outputs).tolist()}


uvicorn.run(app, port=int(port), log_level="warning")
