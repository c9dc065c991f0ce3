# From the root of the checkout: docker build --file infra/Dockerfile --tag elision:0.1.0 .
# CUDA's libraries come in torch's wheels, and the driver from the node.
FROM python:3.14-slim-trixie

# More Debian packages, such as default-jre-headless for the sciworld extra.
ARG PACKAGES=""
# Triton and vLLM compile kernels at run time. KubeRay probes a RayService's workers with wget.
# The cluster launcher copies files with rsync, and starts workers over SSH.
# NCCL loads libibverbs and a provider for InfiniBand or RoCE. Without them it falls back to TCP between nodes.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client rsync wget \
        ibverbs-providers libibverbs1 librdmacm1 ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/*

# Separated by commas. Empty for an image without vLLM.
ARG EXTRAS=vllm
# Not a virtual environment: the cluster launcher's login shells would drop it from PATH.
RUN --mount=type=bind,target=/src,rw \
    pip install --no-cache-dir --root-user-action=ignore --constraint /src/infra/constraints.txt \
        "/src${EXTRAS:+[$EXTRAS]}"

# The cluster launcher mounts Ray's token in ~/.ray, as a file that belongs to the node's user 1000.
RUN useradd --create-home --uid 1000 --shell /bin/bash elision \
    && install --directory --owner=elision --group=elision /home/elision/.ray
USER 1000:1000
WORKDIR /home/elision
# The launcher reads HOME from the image. Some clusters mount the NVIDIA driver without running ldconfig.
ENV HOME=/home/elision \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    RAY_USAGE_STATS_ENABLED=0

# No ENTRYPOINT, as the cluster launcher passes `bash` as the command.
CMD ["elision", "--help"]
