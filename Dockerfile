# One image for a cluster's head and workers, with or without GPUs. torch's wheels bring CUDA 13 with them,
# so a host needs only an NVIDIA driver of 580 or later. Give the Python of the machine that you launch from.
ARG PYTHON=3.14
FROM python:${PYTHON}-slim

# Ray's launcher needs rsync and ssh, KubeRay's probes wget, and DVC git.
RUN apt-get update && apt-get install --yes --no-install-recommends git openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0

COPY pyproject.toml constraints.txt README.md LICENSE /opt/infosweep/
COPY pipeline /opt/infosweep/pipeline
RUN pip install --no-cache-dir --constraint /opt/infosweep/constraints.txt "/opt/infosweep[pretrained]"
