"""The least that finding a folder unchanged takes with Shardmill's libraries: import them, and look at each file."""

import os
import sys

import click  # noqa: F401
import numpy  # noqa: F401
import pyarrow.compute
import pyarrow.parquet  # noqa: F401
from pydantic import BaseModel  # noqa: F401

for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        os.stat(os.path.join(folder, name))
