"""A real kube-apiserver: the manifests, and its API as tools. Docker runs the pod's container, with no kubelet."""

import json
import secrets
import shutil
import subprocess
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml
from support.deployments import CHECKOUT, Project, run, unavailable, unique
from support.server import free_port, wait_until

from codemode import ClientConfig, Codemode
from codemode.client import describe
from codemode.deploy import assets, containers
from codemode.project import certificates

MANIFESTS = CHECKOUT / "docker" / "kubernetes"


def manifest(name):
    return yaml.safe_load((MANIFESTS / f"{name}.yaml").read_text())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if missing := [program for program in ("etcd", "kube-apiserver", "kubectl") if not shutil.which(program)]:
        unavailable(f"{', '.join(missing)} not found; conda-forge has etcd, kubernetes-server and kubernetes-client")
    directory, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    certificates.generate(directory)
    (directory / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    (directory / "kubeconfig").touch()
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    servers = [
        f"""etcd --data-dir=etcd --unsafe-no-fsync --listen-client-urls={store} --advertise-client-urls={store}
            --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}""",
        f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port}
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24
            --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv
            --authorization-mode=RBAC --service-account-issuer=https://localhost
            --service-account-key-file=server.crt --service-account-signing-key-file=server.key""",
    ]
    command = f"""kubectl --kubeconfig={directory}/kubeconfig --cache-dir={directory}/cache --token={token}
        --server=https://localhost:{port} --certificate-authority={directory}/ca.crt --namespace=codemode""".split()

    with ExitStack() as cleanup:
        log = cleanup.enter_context((directory / "log").open("wb"))
        processes = [subprocess.Popen(server.split(), cwd=directory, stdout=log, stderr=log) for server in servers]
        for process in processes:
            cleanup.enter_context(process)
            cleanup.callback(process.kill)

        def is_ready():
            assert all(process.poll() is None for process in processes), (directory / "log").read_text()[-2000:]
            time.sleep(0.5)
            return subprocess.run([*command, "get", "--raw=/readyz"], capture_output=True).returncode == 0

        wait_until(is_ready, 120)
        yield SimpleNamespace(command=command, url=f"https://localhost:{port}", token=token, ca=directory / "ca.crt")


@pytest.fixture(scope="module")
def kubectl(cluster):
    return lambda *arguments, **options: run([*cluster.command, *arguments], **options)


@pytest.fixture(scope="module")
def applied(kubectl, user):
    project = Project(user)
    project.docker("assets")
    kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", project.directory / "deploy" / "kubernetes")
    kubectl("create", "serviceaccount", "default")  # A cluster's controllers make this.


def test_the_api_server_accepts_every_manifest(kubectl, applied):
    found = json.loads(
        kubectl("get", "deploy,svc,netpol,hpa,pdb,cm", "--field-selector=metadata.name=executor", "-ojson").stdout
    )
    specs = {item["kind"]: item.get("spec") for item in found["items"]}
    assert len(specs) == 6
    labels = specs["Deployment"]["template"]["metadata"]["labels"]
    assert (specs["Service"]["clusterIP"], specs["Service"]["selector"]) == ("None", labels)
    assert specs["NetworkPolicy"]["podSelector"] == specs["PodDisruptionBudget"]["selector"] == {"matchLabels": labels}
    assert "Egress" in specs["NetworkPolicy"]["policyTypes"] and not specs["NetworkPolicy"].get("egress")


def test_the_pod_is_admitted_where_the_restricted_level_is_enforced(kubectl, applied):
    spec = manifest("deployment")["spec"]["template"]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "executor-"}, "spec": spec}
    kubectl("create", "-f", "-", input=json.dumps(pod))
    del spec["containers"][0]["securityContext"]["capabilities"]
    assert 'violates PodSecurity "restricted' in kubectl("create", "-f", "-", input=json.dumps(pod), ok=False).stderr


def test_the_example_application_is_accepted_and_may_reach_the_executor(kubectl, applied):
    example = CHECKOUT / "examples" / "kubernetes" / "app.yaml"
    kubectl("apply", "--validate=strict", "--warnings-as-errors", "--dry-run=server", "-f", example)
    labels = yaml.safe_load(example.read_text())["spec"]["template"]["metadata"]["labels"]
    (admitted,) = manifest("network-policy")["spec"]["ingress"][0]["from"]
    assert admitted["podSelector"]["matchLabels"].items() <= labels.items()


CONFIG_MAPS = """
def find(task):
    return tools[tools['__search__'](query=f'{task} a namespaced ConfigMap', limit=1)['matches'][0]['name']]

create, listed, patch, delete = map(find, ['create', 'list', 'patch', 'delete'])
for name, team in [('oak', 'a'), ('elm', 'a'), ('ash', 'b')]:
    create(namespace='default', body={'metadata': {'name': name, 'labels': {'team': team}}, 'data': {'n': '1'}})
chosen = [item['metadata']['name'] for item in listed(namespace='default', labelSelector='team=a')['items']]
patch(namespace='default', name='oak', body={'data': {'n': '2'}})
patch(namespace='default', name='ash', body=[{'op': 'add', 'path': '/data/m', 'value': '3'}])
delete(namespace='default', name='elm')
try:
    delete(namespace='default', name='elm')
except ToolError as error:
    result = chosen, str(error)
"""


def test_a_script_finds_and_uses_the_api_servers_own_operations(cluster, kubectl, registry, client):
    def stored():
        found = json.loads(kubectl("get", "cm", "--namespace=default", "--selector=team", "-ojson").stdout)
        return {item["metadata"]["name"]: item["data"] for item in found["items"]}

    options = {"headers": {"Authorization": f"Bearer {cluster.token}"}, "ca_file": cluster.ca}
    with registry.add_openapi("k8s", f"{cluster.url}/openapi/v3/api/v1", requires_approval="writes", **options) as api:
        assert len(api.tools) > 200 and not api.skipped and len(describe(client)) < 4000
        result, asked = client.run(CONFIG_MAPS), []
        while result.continuation:
            (call,) = result.pending
            asked.append((call.name, sorted(stored())))
            result = client.resume(result.continuation, approve=[call.id])
    assert result.success, result.text
    assert result.value[0] == ["elm", "oak"] and "HTTP 404" in result.value[1] and "not found" in result.value[1]
    assert stored() == {"oak": {"n": "2"}, "ash": {"n": "1", "m": "3"}}
    create, patch, delete = (f"k8s.{verb}CoreV1NamespacedConfigMap" for verb in ("create", "patch", "delete"))
    everything = ["ash", "elm", "oak"]
    assert asked == [
        (create, []),
        (create, ["oak"]),
        (create, ["elm", "oak"]),
        (patch, everything),
        (patch, everything),
        (delete, everything),
        (delete, ["ash", "oak"]),
    ]


def test_the_pods_container_serves_with_its_settings_and_probes(daemon, image, tmp_path):
    pod = manifest("deployment")["spec"]["template"]["spec"]
    (spec,) = pod["containers"]
    certificates.generate(tmp_path)
    _, secret = next(volume for volume in pod["volumes"] if volume["name"] == "settings")["projected"]["sources"]
    files = {item["path"]: (tmp_path / item["key"]).read_bytes() for item in secret["secret"]["items"]}
    files |= {name: text.encode() for name, text in manifest("settings")["data"].items()}
    port, key = f"{spec['ports'][0]['containerPort']}/tcp", secrets.token_hex()

    container = daemon.containers.create(
        image,
        name=unique("pod"),
        user="{runAsUser}:{runAsGroup}".format(**pod["securityContext"]),
        read_only=True,
        cap_drop=["ALL"],
        environment={spec["env"][0]["name"]: key},
        ports={port: ("127.0.0.1", None)},
        volumes=[mount["mountPath"] for mount in spec["volumeMounts"]],
    )
    try:
        container.put_archive("/etc/codemode", assets.archive(files, 0o440, pod["securityContext"]["fsGroup"]))
        container.start()
        containers.wait_until_answering(container)
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert container.exec_run(spec[probe]["exec"]["command"]).exit_code == 0
        config = ClientConfig(
            executor_url=f"https://localhost:{container.ports[port][0]['HostPort']}",
            executor_api_key=key,
            tls_ca_file="ca.crt",
            tls_client_cert_file="client.crt",
            tls_client_key_file="client.key",
        )
        with Codemode.from_client_config(config) as client:
            assert client.execute("6 * 7") == "42"
    finally:
        containers.remove(container)
