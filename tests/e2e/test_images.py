"""What images hold, what runs in them, and builds that fail."""

import subprocess
import sysconfig

import pytest
from support.deployments import CHECKOUT, unique
from support.server import Doorman
from support.wheels import make_wheel

from codemode import CodeAgent, CodeConfig, LibraryError
from codemode.deploy import base_images
from codemode.deploy.images import DATA_PACKAGES

# The interpreter's stable ABI, declared by hand, so that compiling needs no headers.
EXTENSION = """
struct definition { long refs; void *type, *init; long index; void *copy; char *name, *doc; long size; void *rest[5]; };
static struct definition module = {1, .name = "compiled", .size = -1};
void *PyModule_Create2(struct definition *, int);
int PyModule_AddIntConstant(void *, const char *, long);
void *PyInit_compiled(void) {
    void *made = PyModule_Create2(&module, 3);
    PyModule_AddIntConstant(made, "answer", 42);
    return made;
}
"""


def test_the_image_has_the_packages_asked_for_and_none_of_the_hosts(deployed):
    with deployed.connect() as client:
        packages = client.packages()
    assert {*DATA_PACKAGES, "tabulate", "grpcio"} <= packages.keys()
    assert not {"codemode", "click", "cryptography", "docker", "jsonschema-rs"} & packages.keys()


def test_the_analysis_example_returns_a_chart(deployed, user):
    for name in ("analysis.py", "runs.csv"):
        (deployed.directory / name).write_bytes((CHECKOUT / "examples" / name).read_bytes())
    before = deployed.docker("logs").stdout
    assert "val_loss" in deployed.python("analysis.py")
    chart = deployed.directory / "analysis" / "chart.png"
    assert chart.read_bytes().startswith(b"\x89PNG")
    assert deployed.docker("logs").stdout.removeprefix(before).count('"run_finished"') == 3


def test_javascript_runs_confined(deployed):
    with deployed.connect() as client:
        agent = CodeAgent(code=CodeConfig(allowed_languages=["javascript"]), codemode=client)
        assert agent.execute("console.log(process.getuid(), 6 * 7)", language="javascript")["stdout"] == "10001 42\n"
        refused = agent.execute("require('fs').readFileSync('/etc/codemode/server.key')", language="javascript")
    assert "EACCES" in refused["stderr"]


def test_a_compiled_library_is_installed_without_a_network_and_fetched_once(deployed, daemon, tmp_path, monkeypatch):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", "extension.so", "-"], input=EXTENSION, text=True, check=True)
    (index := tmp_path / "index").mkdir()
    tag = f"cp311-abi3-manylinux_2_17_{sysconfig.get_platform().rpartition('-')[2]}"
    wheel = make_wheel(index, "compiled", files={"compiled.abi3.so": (tmp_path / "extension.so").read_bytes()}, tag=tag)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))

    def cached():
        return (
            daemon.containers.get(deployed.name).exec_run("find /var/cache/codemode -name *.so -printf %i,%C@").output
        )

    script = "import compiled; compiled.answer"
    with deployed.connect(allowed_libraries=["*"]) as client:
        assert client.run(script, libraries=["compiled"]).value == 42
        first = cached()
        wheel.unlink()
        assert client.run(script, libraries=["compiled"]).value == 42
        assert cached() == first != b""
        assert client.run(script).error.type == "ModuleNotFoundError"
        with pytest.raises(LibraryError, match="no wheel of absent"):
            client.run("1", libraries=["absent"])


def test_a_base_without_what_the_executor_needs_is_refused(new_project, daemon, image_name):
    empty = image_name()
    daemon.api.import_image_from_data(bytes(10240), repository=empty)
    assert "it has no python3" in new_project(image=unique("image")).refusal("build", "--base-image", empty)


def test_an_unknown_package_is_named(new_project, base_image):
    project = new_project(image=unique("image"), base_image=base_image, packages=["absent"])
    assert "absent" in project.refusal("build", env={"PIP_NO_INDEX": "1"})


def test_no_cache_fetches_the_wheels_again(new_project, base_image):
    project = new_project(image=unique("image"), base_image=base_image)
    assert "no wheel of" in project.refusal("build", "--no-cache", env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""})


def test_a_base_that_cannot_be_pulled_names_the_option(new_project):
    with Doorman() as registry:
        base = f"{registry.url.removeprefix('http://')}/python"
        assert "--base-image" in new_project(image=unique("image")).refusal("build", "--base-image", base)


def test_a_failing_dockerfile_says_why_and_leaves_nothing(new_project, daemon, base_image):
    project, mark = new_project(image=(name := unique("image"))), unique("layer")
    (project.directory / "own").mkdir()
    dockerfile = project.directory / "own" / "Dockerfile"
    dockerfile.write_text(f"ARG BASE_IMAGE\nFROM $BASE_IMAGE\nLABEL {mark}=1\nRUN echo no such $((6 * 7)) && false\n")
    assert "no such 42" in project.refusal("build", "--dockerfile", dockerfile, "--base-image", base_image)
    assert not base_images.exists(daemon, name)
    assert not daemon.images.list(all=True, filters={"label": mark})


def test_an_edited_copy_of_the_dockerfile_takes_its_place(new_project, base_image):
    project = new_project(image=unique("image"), base_image=base_image)
    (project.directory / "docker" / "note.txt").write_text("from beside the Dockerfile")
    dockerfile = project.directory / "docker" / "Dockerfile"
    step = "COPY note.txt wheels/grpcio-* executor.tar /\n"
    step += "RUN cat /note.txt; for piece in 1 2 3 4; do sleep 0.1; printf $piece; done; false\n"
    dockerfile.write_text(dockerfile.read_text().replace("USER 0:0\n", step, 1))
    assert "from beside the Dockerfile1234" in project.refusal("build", "--dockerfile", dockerfile)
