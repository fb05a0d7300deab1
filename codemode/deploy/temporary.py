"""An executor for the length of a `with` block, on any daemon. It needs neither shared files nor a published port."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import SecretStr

from codemode.config import ClientConfig
from codemode.deploy import base_images, containers, hardening
from codemode.deploy.engine import attempting
from codemode.deploy.images import Builder
from codemode.deploy.settings import DockerSettings
from codemode.deploy.tunnel import Tunnel
from docker import DockerClient
from executor_sidecar.settings.container import SETTINGS_DIRECTORY

_NO_TLS = {
    "tls_enabled": False,
    "tls_require_client_auth": False,
    "tls_client_cert_file": None,
    "tls_client_key_file": None,
}


@contextmanager
def temporary_executor(
    client: DockerClient,
    config: ClientConfig,
    docker: DockerSettings,
    dockerfile: str | os.PathLike[str] | None = None,
) -> Iterator[ClientConfig]:
    """Start a hardened executor with a name and a key of its own, and yield `config` changed to reach it.

    It runs the image built on `dockerfile`, or else `docker.image`, which is built if the daemon lacks it.
    All that was made is removed afterwards. Traffic is as private as the connection to the daemon is.
    """
    name, key = f"codemode-temporary-{secrets.token_hex(6)}", SecretStr(secrets.token_urlsafe(32))
    config = config.model_copy(update={**_NO_TLS, "api_key": key, "previous_api_key": None, "executor_api_key": key})
    with ExitStack() as cleanup:
        with attempting("start an executor"):
            if dockerfile or not base_images.exists(client, docker.image):
                docker = docker.model_copy(update={"image": name})
                builder = Builder(client, wheel_cache_dir=config.wheel_cache_dir)
                cleanup.callback(builder.discard)
                # Without the cache, these layers are ours alone to remove.
                builder.build(docker, Path(dockerfile).absolute() if dockerfile else None, cache=False)
            image = containers.image_id(client, docker.image)
            spec = hardening.executor_spec(image, None, docker, config, client.info())
            spec["HostConfig"]["RestartPolicy"] = {"Name": "on-failure"}  # Not with the daemon's next start.
            executor = containers.create(client, name, spec | {"Labels": {"codemode.temporary": "1"}})
            cleanup.callback(attempting(f"remove {name}")(containers.remove), executor)
            executor.put_archive(SETTINGS_DIRECTORY, containers.settings_archive(config))
            executor.start()
            containers.wait_until_answering(executor)
            tunnel = Tunnel(client, str(executor.id))
            cleanup.callback(tunnel.close)
        yield config.model_copy(update={"executor_url": f"http://127.0.0.1:{tunnel.port}"})
