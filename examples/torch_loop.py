"""Train a small network on a dataset of images with PyTorch. Under `torchrun`, the ranks share each epoch.

python torch_loop.py flowers
"""

import os
import sys

import torch
from torch import distributed, nn

import shardmill

EPOCHS, SIDE = 10, 64


def network(channels: int, classes: int) -> nn.Module:
    """Three convolutions and a linear head."""
    layers: list[nn.Module] = []
    for width in (32, 64, 128):
        layers += [nn.Conv2d(channels, width, 3, stride=2, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
        channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def pixels(images: torch.Tensor) -> torch.Tensor:
    """The feed's images are uint8, with the channels last."""
    return images.permute(0, 3, 1, 2) / 255


def main(name: str) -> None:
    """Train, and print the validation accuracy after each epoch."""
    torch.manual_seed(0)
    data = shardmill.open_dataset(name)
    channels = next(iter(data.batches(batch_size=1, image_size=SIDE)))[0].shape[-1]
    model = learner = network(channels, len(data.classes))
    if "RANK" in os.environ:
        distributed.init_process_group("gloo")
        learner = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    train = data.torch("train", batch_size=32, image_size=SIDE, augment=["resized_crop", "flip"])
    validation = data.torch("validation", image_size=SIDE, worker=(0, 1))  # Every rank scores all of it.

    for epoch in range(EPOCHS):
        model.train()
        for images, labels in train:  # Each iteration has a new order.
            optimizer.zero_grad()
            nn.functional.cross_entropy(learner(pixels(images)), labels).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            right = sum(int((model(pixels(images)).argmax(1) == labels).sum()) for images, labels in validation)
        print(f"epoch {epoch + 1}: validation accuracy {right / data.count('validation'):.3f}")
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
