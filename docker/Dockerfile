# From the top of the checkout: docker build --file docker/Dockerfile --tag driftwake .
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY requirements/runtime.txt requirements/msk.txt ./
RUN python3 -m venv /opt/driftwake/venv \
    && /opt/driftwake/venv/bin/pip install --only-binary :all: --no-binary liac-arff --requirement runtime.txt --requirement msk.txt
COPY LICENSE README.md pyproject.toml ./
COPY schemas schemas
COPY worker worker
RUN /opt/driftwake/venv/bin/pip install --no-deps . \
    && /opt/driftwake/venv/bin/pip uninstall --yes pip setuptools \
    && find /opt/driftwake/venv -type d -name tests -prune -exec rm -r {} +
COPY docker/driftwake /opt/driftwake/bin/
COPY docker/compile_kernels.py .
# Code for the builder's own CPU would be compiled again on any other, so it is built for whole families.
RUN for cpu in $(/opt/driftwake/bin/driftwake --cpus); do \
        NUMBA_CPU_NAME="$cpu" NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR="/opt/driftwake/kernels/$cpu" \
        /opt/driftwake/venv/bin/python compile_kernels.py || exit; \
    done \
    && chmod -R a+rX /opt/driftwake

FROM ${BASE}
LABEL org.opencontainers.image.title="Driftwake" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/driftwake /opt/driftwake
# A worker uses one core, and a thread pool sized by the node's cores would only cost memory.
ENV PATH="/opt/driftwake/bin:$PATH" OPENBLAS_NUM_THREADS=1
# For state_dir. A new Docker volume takes the owner of the folder that it is mounted on.
RUN install -d -o 10001 -g 10001 /var/lib/driftwake
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["driftwake"]
CMD ["run"]
