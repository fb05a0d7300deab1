"""Running a project's Compose file under a name of its own."""

import os
import shutil
import subprocess
from functools import cache

from support.deployments import run, unavailable, unique
from support.server import wait_until


@cache
def compose_command(generation):
    on_path = filter(None, (shutil.which("docker-compose", path=folder) for folder in os.get_exec_path()))
    for command in (["docker", "compose"], *([program] for program in on_path)):
        version = subprocess.run([*command, "version", "--short"], capture_output=True, text=True)
        if version.returncode == 0 and version.stdout.startswith("1.") == (generation == 1):
            return command
    return unavailable(f"this machine has no Compose of generation {generation}")


class Compose:
    def __init__(self, daemon, directory, generation, *files):
        self._daemon, self._directory, self.name = daemon, directory, unique("compose")
        self._command = [*compose_command(generation), "--env-file", ".env", "-f", "docker/docker-compose.yml"]
        self._command += [f"--file={file}" for file in files]
        self.variables = {"COMPOSE_PROJECT_NAME": self.name, "DOCKER_BUILDKIT": "0", "COMPOSE_DOCKER_CLI_BUILD": "0"}

    def __call__(self, *arguments, **options):
        return run([*self._command, *arguments], cwd=self._directory, env=os.environ | self.variables, **options)

    def containers(self, service):
        labels = [f"com.docker.compose.project={self.name}", f"com.docker.compose.service={service}"]
        return self._daemon.containers.list(all=True, filters={"label": labels})

    def up(self, *arguments):
        self("up", "-d", *arguments)
        wait_until(lambda: {executor.health for executor in self.containers("executor")} == {"healthy"}, 90)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self("down", "--volumes", "--timeout", "5")
