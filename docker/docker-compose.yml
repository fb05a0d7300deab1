# From the folder that holds codemode.yaml:
#
#   codemode docker env
#   docker compose --env-file .env -f docker/docker-compose.yml up -d
#
# An application in this project mounts the volume `socket` at /run/codemode and uses
# unix:///run/codemode/executor.sock, or joins the default network and uses http://executor:8001.

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile
  args:
    ASSETS: docker
    EXECUTOR: executor_sidecar
    BASE_IMAGE: ${CODEMODE_COMPOSE_BASE_IMAGE:-python:3.12-slim}
    PACKAGES: ${CODEMODE_COMPOSE_PACKAGES:-}
    NODE: ${CODEMODE_COMPOSE_NODE:-false}
    PIP_INDEX_URL:

x-hardened: &hardened
  image: ${CODEMODE_COMPOSE_IMAGE:-codemode-executor}
  pull_policy: never
  user: "10001:10001"
  read_only: true
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 256m
  memswap_limit: 256m
  cpus: ${CODEMODE_COMPOSE_HELPER_CPUS:-1}
  pids_limit: 4096
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

services:
  # Reads codemode.yaml and .env, hands the executor its own settings and certificate, and exits.
  # It runs no script. It is root because the keys are readable by their owner alone.
  prepare:
    <<: *hardened
    build: *build
    command: [python, -m, executor_sidecar.container.prepare]
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    healthcheck: {disable: true}
    environment:
      CODEMODE_API_KEY: ${CODEMODE_API_KEY:-}
      CODEMODE_PREVIOUS_API_KEY: ${CODEMODE_PREVIOUS_API_KEY:-}
      CODEMODE_COMPOSE_CONFIG: ${CODEMODE_COMPOSE_CONFIG:-codemode.yaml}
      CODEMODE_COMPOSE_PROJECT_DIR: ${CODEMODE_COMPOSE_PROJECT_DIR:-}
      CODEMODE_COMPOSE_REPLICAS: ${CODEMODE_COMPOSE_REPLICAS:-1}
    volumes:
      - type: bind
        source: ${CODEMODE_COMPOSE_PROJECT_DIR:-..}
        target: /project
        read_only: true
      - settings:/etc/codemode
      - socket:/run/codemode

  executor:
    <<: *hardened
    network_mode: none
    runtime: ${CODEMODE_COMPOSE_RUNTIME:-}
    security_opt:
      - no-new-privileges:true
      # The list can't hold an empty entry, so without a profile this repeats the first.
      - ${CODEMODE_COMPOSE_SECCOMP:-no-new-privileges}
    mem_limit: ${CODEMODE_COMPOSE_MEMORY_BYTES:-8589934592}
    memswap_limit: ${CODEMODE_COMPOSE_MEMORY_BYTES:-8589934592}
    cpus: ${CODEMODE_COMPOSE_CPUS:-2}
    pids_limit: 4096  # Compose 1 can't take this from a variable.
    tmpfs:
      - /tmp:rw,noexec,nosuid,nodev,mode=1777,size=${CODEMODE_COMPOSE_TMPFS_BYTES:-1610612736}
    environment:
      CODEMODE_COMPOSE_REPLICAS: ${CODEMODE_COMPOSE_REPLICAS:-1}
    volumes:
      - settings:/etc/codemode:ro
      - socket:/run/codemode
      - /var/cache/codemode
    restart: unless-stopped
    stop_grace_period: ${CODEMODE_COMPOSE_STOP_SECONDS:-610}s
    deploy:
      replicas: ${CODEMODE_COMPOSE_REPLICAS:-1}
    depends_on:
      prepare: {condition: service_completed_successfully}
      # So that the relay is stopped last, after running scripts have finished.
      relay: {condition: service_started}

  # A container without a network can't have a port. This one copies bytes between the port and the socket.
  relay:
    <<: *hardened
    command: [python, -m, executor_sidecar.container.relay]
    healthcheck: {disable: true}
    networks:
      default:
        aliases: [executor]
    ports:
      - ${CODEMODE_COMPOSE_PUBLISH:-127.0.0.1:8001}:8001
    environment:
      CODEMODE_COMPOSE_REPLICAS: ${CODEMODE_COMPOSE_REPLICAS:-1}
    volumes:
      - socket:/run/codemode:ro
    restart: unless-stopped
    deploy:
      replicas: ${CODEMODE_COMPOSE_REPLICAS:-1}
    depends_on:
      prepare: {condition: service_completed_successfully}

volumes:
  settings:
  socket:
