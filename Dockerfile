# One image for every role and command. It starts with no network but Kafka's, and writes only to
# /tmp and, without --instance, to /var/lib/streamrec.
ARG PYTHON=3.11
ARG BUILD_BASE=python:${PYTHON}-bookworm
ARG BASE=python:${PYTHON}-slim-bookworm
ARG ENCODER=sentence-transformers/all-MiniLM-L6-v2

# This stage has a compiler, for a platform on which some dependency has no wheel.
FROM ${BUILD_BASE} AS build
ARG ENCODER
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/streamrec/venv/bin:$PATH \
    HF_HOME=/opt/streamrec/encoders \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
RUN python -m venv /opt/streamrec/venv
# The default build of torch brings gigabytes of CUDA. Its dependencies come with the others.
COPY constraints.txt ./
RUN pip install --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} -c constraints.txt torch
# The dependencies come before the code, so that a change to the code keeps their layer.
COPY pyproject.toml ./
RUN python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; print(*p['dependencies'], *p['optional-dependencies']['msk'], sep='\n')" > requirements.txt \
    && pip install -c constraints.txt -r requirements.txt
COPY README.md LICENSE ./
COPY streamrec streamrec
RUN pip install --no-deps .
# -P keeps /src off the path: numba files its cache under the path of the code that it compiled.
RUN NUMBA_CACHE_DIR=/opt/streamrec/kernels python -P -m streamrec.ranking.warmup
# The second time it is offline, as the image will be, so an encoder that needs the hub fails here.
RUN for offline in 0 1; do \
        HF_HUB_OFFLINE=$offline python -P -c "import sys; from streamrec.nrms.words import SentenceEncoder; SentenceEncoder(sys.argv[1], 32)" "$ENCODER" || exit; \
    done \
    && chmod -R a+rX /opt/streamrec/encoders /opt/streamrec/kernels

FROM ${BASE}
ARG ENCODER
LABEL org.opencontainers.image.title=streamrec \
      org.opencontainers.image.licenses=Apache-2.0
RUN groupadd --gid 10001 streamrec \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /tmp streamrec \
    && install -d -o 10001 -g 10001 /var/lib/streamrec
COPY --from=build /opt/streamrec /opt/streamrec
ENV PATH=/opt/streamrec/venv/bin:$PATH \
    HOME=/tmp \
    HF_HOME=/opt/streamrec/encoders \
    HF_HUB_OFFLINE=1 \
    NUMBA_CACHE_DIR=/tmp/kernels \
    XDG_STATE_HOME=/var/lib/streamrec \
    PYTHONUNBUFFERED=1 \
    STREAMREC_ENCODER=$ENCODER
USER 10001:10001
WORKDIR /tmp
# numba will not even read a cache that it cannot write to, so it gets a copy. On another model of
# CPU than the build's, it compiles again into that copy.
ENTRYPOINT ["sh", "-ec", "[ -d /tmp/kernels ] || cp -R /opt/streamrec/kernels /tmp/kernels; exec streamrec \"$@\"", "streamrec"]
CMD ["--help"]
