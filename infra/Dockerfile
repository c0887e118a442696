# One image for the worker, Prefect and MLflow, so that their versions agree.
# Build it from the repository's root. PyPI's torch brings its CUDA libraries along.
FROM python:3.11-slim-bookworm

# Triton compiles its launchers while it runs, so the compiler stays in the image.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential git \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/valle
RUN pip install --no-cache-dir --constraint /opt/valle/constraints.txt \
    "/opt/valle[flows,s3,serve]" prefect-kubernetes==0.8.1 psycopg2-binary

# It runs under any user id, since it writes to the project's folder as that folder's owner.
ENV HOME=/tmp USER=valle PREFECT_UI_STATIC_DIRECTORY=/tmp/prefect-ui \
    DO_NOT_TRACK=1 MLFLOW_DISABLE_TELEMETRY=true PREFECT_SERVER_ANALYTICS_ENABLED=false
USER 1000
WORKDIR /tmp
