# docker build -t metavmc .                    CPU
# docker build -t metavmc:gpu --target gpu .   CUDA; the host needs only the driver and the container toolkit

FROM python:3.11-slim-bookworm AS base
# numba's threads need libgomp.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 metavmc \
    && install -d -o metavmc -g metavmc /data /cache
ENV PIP_NO_CACHE_DIR=1 \
    PYTHONUNBUFFERED=1 \
    METAVMC_DATA=/data \
    NUMBA_CACHE_DIR=/cache/numba \
    TRITON_CACHE_DIR=/cache/triton \
    CUDA_CACHE_PATH=/cache/cuda \
    MPLCONFIGDIR=/cache/matplotlib
COPY constraints.txt /opt/constraints.txt
EXPOSE 8765
ENTRYPOINT ["metavmc"]
# Listening beyond loopback needs a token.
CMD ["serve", "--host", "0.0.0.0"]

FROM base AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM base AS gpu
# Triton compiles its launchers with the system's C compiler. PyPI's torch brings the CUDA
# libraries and Triton; the container toolkit mounts the driver's own.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && pip install -c /opt/constraints.txt torch
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install -c /opt/constraints.txt "$(echo /wheels/*.whl)[server]" \
    && python -c "import torch, triton; assert torch.version.cuda, 'this torch has no CUDA'"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER metavmc

FROM base AS cpu
RUN pip install -c /opt/constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install -c /opt/constraints.txt "$(echo /wheels/*.whl)[server]"
USER metavmc
