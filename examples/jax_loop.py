"""Train a small network on a dataset of images with plain JAX.

python jax_loop.py flowers
"""

import sys
from itertools import pairwise

import jax
import jax.numpy as jnp

import shardmill

EPOCHS, SIDE, RATE, MOMENTUM = 10, 64, 0.02, 0.9
LAYOUT = ("NHWC", "HWIO", "NHWC")
Weights = list[jax.Array]


def first_weights(channels: int, classes: int) -> Weights:
    """Of three convolutions and a linear head."""
    shapes = [(3, 3, *widths) for widths in pairwise((channels, 32, 64, 128))] + [(128, classes)]
    keys = jax.random.split(jax.random.key(0), len(shapes))
    return [jax.nn.initializers.he_normal()(key, shape) for key, shape in zip(keys, shapes, strict=True)]


@jax.jit
def logits(weights: Weights, images: jax.Array) -> jax.Array:
    """The feed's images are uint8, so they reach the device at a quarter of the size of floats."""
    x = images / 127.5 - 1
    for kernel in weights[:-1]:
        x = jax.nn.relu(jax.lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=LAYOUT))
    return x.mean(axis=(1, 2)) @ weights[-1]


@jax.jit
def step(weights: Weights, speeds: Weights, images: jax.Array, labels: jax.Array) -> tuple[Weights, Weights]:
    """One step of gradient descent with momentum."""

    def loss(weights: Weights) -> jax.Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(logits(weights, images)), labels[:, None], axis=1).mean()

    speeds = jax.tree.map(lambda speed, slope: MOMENTUM * speed + slope, speeds, jax.grad(loss)(weights))
    return jax.tree.map(lambda weight, speed: weight - RATE * speed, weights, speeds), speeds


def main(name: str) -> None:
    """Train, and print the validation accuracy after each epoch."""
    data = shardmill.open_dataset(name)
    # Batches of one size are compiled for once.
    train = data.batches("train", 32, image_size=SIDE, augment=["resized_crop", "flip"], drop_remainder=True)
    validation = data.batches("validation", image_size=SIDE)
    weights = first_weights(next(iter(validation))[0].shape[-1], len(data.classes))
    speeds = jax.tree.map(jnp.zeros_like, weights)

    for epoch in range(EPOCHS):
        for images, labels in train:  # Each iteration has a new order.
            weights, speeds = step(weights, speeds, images, labels)
        right = sum(int((logits(weights, images).argmax(1) == labels).sum()) for images, labels in validation)
        print(f"epoch {epoch + 1}: validation accuracy {right / data.count('validation'):.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
