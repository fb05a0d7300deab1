# The executor's image. The base needs Python 3.11 or later with pip and venv, and libseccomp.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS builder
USER 0:0
ARG ASSETS=. EXECUTOR=executor.tar PACKAGES PIP_INDEX_URL
COPY ${ASSETS}/ /assets/
# The executor comes from the installed package, never from an index.
ADD ${EXECUTOR} /executor_sidecar/
RUN set -ef; \
    # The base's own packages stay importable: its virtual environment is copied, or its site-packages are shared.
    prefix="$(python3 -c 'import sys; print(sys.prefix)')"; mkdir -p /opt/codemode; \
    if [ ! -f "$prefix/pyvenv.cfg" ]; then python3 -m venv --system-site-packages --without-pip /opt/codemode; \
    elif [ "$prefix" != /opt/codemode ]; then cp -a "$prefix/." /opt/codemode; fi; \
    python=/opt/codemode/bin/python; \
    # With a folder `wheels` beside this file, nothing is downloaded. `codemode docker build` always brings one.
    if [ -d /assets/wheels ]; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/assets/wheels; fi; \
    $python -m pip install --quiet --no-cache-dir --no-compile --disable-pip-version-check --only-binary :all: \
      -r /assets/requirements.txt -- $PACKAGES; \
    packages="$($python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"; \
    chmod -R a+rX /executor_sidecar; rm -rf "$packages/executor_sidecar"; mv /executor_sidecar "$packages"; \
    # A read-only root can't cache bytecode.
    $python -m compileall -qq -j0 -x '/tests/' "$packages" || true

FROM ${BASE_IMAGE}
USER 0:0
ARG NODE=false
RUN set -e; \
    if [ "$NODE" = true ] && ! command -v node; then \
      apt-get update -qq; apt-get install -qq --no-install-recommends nodejs > /dev/null; rm -rf /var/lib/apt/lists/*; fi; \
    # Python's official images ship the standard library without bytecode.
    python3 -m compileall -qq -j0 -x '/(site-packages|tests?)/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" || true; \
    # New volumes take these owners.
    mkdir -p /etc/codemode /run/codemode /var/cache/codemode; chown 10001:10001 /run/codemode /var/cache/codemode

LABEL codemode.executor=1
ENV PATH=/opt/codemode/bin:$PATH
USER 10001:10001
WORKDIR /
HEALTHCHECK --interval=3s --timeout=10s --start-period=60s --retries=5 \
  CMD ["python", "-m", "executor_sidecar.container.probe"]
ENTRYPOINT []
CMD ["python", "-m", "executor_sidecar.container"]
COPY --from=builder /opt/codemode /opt/codemode
