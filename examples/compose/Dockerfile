# An application's image. The folder `wheels` holds codemode and its dependencies.
ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}
COPY app.py /app/
COPY wheels /app/wheels
RUN python3 -m pip install --quiet --no-index --find-links /app/wheels --target /app "codemode[store]"
