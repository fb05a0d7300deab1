"""What must hold for the executor's containers, however they were started."""

GIB = 1 << 30


def assert_hardened(container):
    host = container.attrs["HostConfig"]
    assert container.attrs["Config"]["User"] == "10001:10001"
    assert host["ReadonlyRootfs"] and host["Init"] and not host["Privileged"]
    assert host["CapDrop"] == ["ALL"] and not host["CapAdd"]
    assert "no-new-privileges:true" in host["SecurityOpt"]
    assert 0 < host["Memory"] == host["MemorySwap"]
    assert host["NanoCpus"] > 0 and host["PidsLimit"] > 0
    assert host["LogConfig"]["Config"]["max-size"]
    assert {mount["Type"] for mount in container.attrs["Mounts"]} == {"volume"}
    assert not [variable for variable in container.attrs["Config"]["Env"] if "API_KEY" in variable]


def assert_executor_hardened(executor):
    assert_hardened(executor)
    host = executor.attrs["HostConfig"]
    assert host["NetworkMode"] == "none" and not host["PortBindings"]
    assert (host["Memory"], host["PidsLimit"]) == (8 * GIB, 4096)
    assert host["Tmpfs"] == {"/tmp": f"rw,noexec,nosuid,nodev,mode=1777,size={3 * GIB // 2}"}
    assert executor.attrs["Config"]["StopTimeout"] == 610
    assert inside(executor, "ls /sys/class/net") == "lo"
    assert inside(executor, "ls -A /etc/codemode").split() == ["ca.crt", "codemode.yaml", "server.crt", "server.key"]
    assert inside(executor, "find /etc/codemode -writable") == ""


def assert_relay_hardened(relay):
    assert_hardened(relay)
    assert [(mount["Destination"], mount["RW"]) for mount in relay.attrs["Mounts"]] == [("/run/codemode", False)]
    assert [binding["HostIp"] for binding in relay.ports["8001/tcp"]] == ["127.0.0.1"]


def inside(container, command):
    code, output = container.exec_run(["sh", "-c", command])
    assert code == 0, output
    return output.decode().strip()
