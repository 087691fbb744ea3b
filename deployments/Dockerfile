# Shardmill, for a Prefect worker or for the jobs of a container pool. From the repository's root:
#
#   docker build -f deployments/Dockerfile -t shardmill:cpu .
#   docker build -f deployments/Dockerfile -t shardmill:gpu --build-arg EXTRAS=gpu .
#
# The gpu extra brings CUDA's libraries as wheels, so both start from the same image. The host gives the driver.
FROM python:3.11-slim

# GKE mounts the driver under /usr/local/nvidia, and leaves it to the image to look there.
ENV PATH=/opt/shardmill/bin:/usr/local/nvidia/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PYTHONUNBUFFERED=1 \
    DO_NOT_TRACK=1

# LightGBM needs OpenMP.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
COPY flows flows
COPY tasks tasks
COPY storage storage
COPY deployments deployments
RUN python -m venv /opt/shardmill && pip install --constraint constraints.txt .

# Extras, such as gpu or gpu,mlflow. They go in without the pins, since some need an older release of a library.
ARG EXTRAS=""
RUN test -z "$EXTRAS" || pip install "shardmill[$EXTRAS]"

# Your own modules go into /app. A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 1000 shardmill \
    && install --directory --owner shardmill /app /home/shardmill/.prefect /home/shardmill/.cache
USER 1000
WORKDIR /app
CMD ["shardmill", "--help"]
