# Two applications beside the executor: one uses its socket, the other its port. Copy this folder to `app` in a
# folder where `codemode init` ran, and there:
#
#   pip wheel --wheel-dir app/wheels "PATH_TO_CODEMODE[store]"
#   mkdir app/data
#   codemode docker env
#   export APP_USER="$(id -u):$(id -g)"
#   docker compose --env-file .env -f docker/docker-compose.yml -f app/app.yml up -d executor
#   docker compose --env-file .env -f docker/docker-compose.yml -f app/app.yml run --rm app-socket
#   docker compose --env-file .env -f docker/docker-compose.yml -f app/app.yml run --rm app-tcp
#
# They share a SQLite store in app/data, so the second finds the session that the first began. For several machines, set
# STORE_URL to a PostgreSQL URL; app-socket has no network to reach one. The executor is given neither.
#
# Compose reads the paths below from the first file's folder, docker/.

x-app: &app
  build:
    context: ../app
    args:
      BASE_IMAGE: ${CODEMODE_COMPOSE_BASE_IMAGE:-python:3.12-slim}
  image: ${APP_IMAGE:-codemode-example-app}
  command: [python3, /app/app.py]
  # Only its owner can read the client's key.
  user: ${APP_USER:?set it to the uid and gid that ran codemode init}
  secrets: [ca.crt, client.crt, client.key]
  depends_on:
    executor: {condition: service_healthy}

x-settings: &settings
  CODEMODE_STORE_URL: ${STORE_URL:-sqlite:////data/codemode.db}
  CODEMODE_EXECUTOR_API_KEY: ${CODEMODE_EXECUTOR_API_KEY}
  CODEMODE_TLS_ENABLED: "true"
  CODEMODE_TLS_CA_FILE: /run/secrets/ca.crt
  CODEMODE_TLS_CLIENT_CERT_FILE: /run/secrets/client.crt
  CODEMODE_TLS_CLIENT_KEY_FILE: /run/secrets/client.key

services:
  app-socket:
    <<: *app
    network_mode: none
    environment:
      <<: *settings
      CODEMODE_EXECUTOR_URL: unix:///run/codemode/executor.sock
    volumes:
      - socket:/run/codemode:ro
      - ../app/data:/data

  app-tcp:
    <<: *app
    environment:
      <<: *settings
      CODEMODE_EXECUTOR_URL: http://executor:8001
    volumes:
      - ../app/data:/data

secrets:
  ca.crt: {file: ../.codemode/tls/ca.crt}
  client.crt: {file: ../.codemode/tls/client.crt}
  client.key: {file: ../.codemode/tls/client.key}
