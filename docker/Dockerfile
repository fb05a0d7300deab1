# The executor's image. The base needs Python 3.11 or later with pip and venv, and libseccomp.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS builder
USER 0:0
# The base's own packages stay importable: its virtual environment is copied, or its site-packages are shared.
RUN prefix="$(python3 -c 'import sys; print(sys.prefix)')" && mkdir -p /opt \
 && if [ -f "$prefix/pyvenv.cfg" ]; then cp -a "$prefix/." /opt/codemode; \
    else python3 -m venv --system-site-packages --without-pip /opt/codemode; fi

# With a folder `wheels` beside this file, nothing is downloaded. `codemode docker build` always brings one.
ARG ASSETS=.
ARG PACKAGES=
ARG PIP_INDEX_URL
COPY ${ASSETS}/ /assets/
RUN set -f && if [ -d /assets/wheels ]; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/assets/wheels; fi \
 && /opt/codemode/bin/python -m pip install --quiet --no-cache-dir --disable-pip-version-check \
      --only-binary :all: -r /assets/requirements.txt -- $PACKAGES

# The executor comes from the installed package, never from an index.
ARG EXECUTOR=executor.tar
ADD ${EXECUTOR} /executor_sidecar/
RUN packages="$(/opt/codemode/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" \
 && rm -rf "$packages/executor_sidecar" && mv /executor_sidecar "$packages/" \
 && chmod -R a+rX "$packages/executor_sidecar" \
 && /opt/codemode/bin/python -m compileall -q "$packages/executor_sidecar"

FROM ${BASE_IMAGE}
USER 0:0
ARG NODE=false
RUN if [ "$NODE" = true ] && ! command -v node; then \
      apt-get update -qq && apt-get install -qq --no-install-recommends nodejs && rm -rf /var/lib/apt/lists/*; fi
# Python's official images ship no bytecode, and a read-only root can't cache any. New volumes take these owners.
RUN python3 -m compileall -qq -x '/(site-packages|tests?)/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')"; \
    mkdir -p /etc/codemode /run/codemode /var/cache/codemode && chown 10001:10001 /run/codemode /var/cache/codemode
COPY --from=builder /opt/codemode /opt/codemode

LABEL codemode.executor=1
ENV PATH=/opt/codemode/bin:$PATH
USER 10001:10001
WORKDIR /
HEALTHCHECK --interval=3s --timeout=10s --start-period=60s --retries=5 \
  CMD ["python", "-m", "executor_sidecar.container.probe"]
ENTRYPOINT []
CMD ["python", "-m", "executor_sidecar.container"]
