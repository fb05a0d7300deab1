"""Node.js under the same confinement as Python. Every target is a file, process or server of the test's own."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
from support.waiting import SHORT_LIMIT

from codemode import CodeAgent, CodeConfig

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node.js isn't installed")


@pytest.fixture
def node(client):
    def node(code, codemode=client, **config):
        config = CodeConfig(allowed_languages=["javascript"], **config)
        return CodeAgent(code=config, codemode=codemode).execute(code, "javascript")

    return node


@pytest.fixture
def attempts(node):
    """Evaluates and awaits each expression. Gives its error's code, or "done"."""

    def attempts(*expressions, **names):
        outcome = node(
            f"const {{{', '.join(names)}}} = {json.dumps(names, default=str)};"
            "const fs = require('fs'), net = require('net'), note = (e) => codes.push(e.cause?.code ?? e.code);"
            "const event = (source, name) => require('events').once(source, name), codes = [];"
            + "".join(
                f"try {{ await ({expression}); codes.push('done') }} catch (e) {{ note(e) }}"
                for expression in expressions
            )
            + "console.log(JSON.stringify(codes)); process.exit()"
        )
        assert outcome["return_code"] == 0, outcome["stderr"]
        return json.loads(outcome["stdout"])

    return attempts


@needs_node
@pytest.mark.parametrize(
    "code",
    [
        "console.log(6 * 7)",
        "```js\nconsole.log(6 * 7)\n```",
        "\ufeff#!/usr/bin/env node\r\nconsole.log(6 * 7)\r\n",
        "if (require.main === module) console.log(42)",
        "import {format} from 'node:util'; console.log(format('%d', 42))",
        "console.log(await Promise.resolve(42))",
        "await (async () => console.log(42))()",
        "n = 42; (async () => console.log(await (n)))(); return",
        "const util = require('util'); for await (const n of [42]) console.log(n)",
        "async function main() {\nawait null; console.log(42 + (require.main !== module))\n}\nmain()",
        "const fs = 40, source = 2; setTimeout(() => console.log(fs + source), 10)",
        "const text = `\n\\`\\`\\`js\nwrong\n`; console.log(42)",
        "new (require('worker_threads').Worker)('console.log(42)', {eval: true})",
    ],
)
def test_javascript_runs_as_it_is_written(node, code):
    outcome = node(code)
    assert (outcome["stdout"], outcome["stderr"], outcome["return_code"]) == ("42\n", "", 0)


@needs_node
@pytest.mark.parametrize("load", ["const n = require('./n.cjs')", "import n from './n.cjs'"])
def test_it_has_the_working_directory_and_the_environment(node, work, load):
    (work / "n.cjs").write_text("module.exports = 40")
    code = (
        f"{load}; const fs = require('fs'); fs.writeFileSync('out', `${{n + +process.env.K}} ${{fs.readdirSync('.')}}`)"
    )
    outcome = node(code, working_directory=work, environment={"K": "2", "TMPDIR": "nowhere"})
    assert (outcome["stderr"], outcome["return_code"]) == ("", 0)
    assert (work / "out").read_text() == "42 n.cjs"


@needs_node
@pytest.mark.parametrize(
    ("code", "return_code", "explanation"),
    [
        ("\nthrow new Error('broken')", 1, "script.js:2"),
        ("await Promise.reject(new Error('broken'))", 1, "Error: broken"),
        ("let x = ;", 1, "SyntaxError"),
        ("process.exit(4)", 4, "code 4"),
    ],
)
def test_a_failure_has_a_code_and_an_explanation(node, work, code, return_code, explanation):
    outcome = node(code, working_directory=work)
    assert outcome["return_code"] == return_code
    assert explanation in outcome["stderr"] and "copied" not in outcome["stderr"]


def test_without_node_the_error_says_how_to_get_it(node, connect, monkeypatch, work):
    monkeypatch.setenv("PATH", str(work))
    outcome = node("1", connect())
    assert outcome["return_code"] == 1
    assert "no Node.js. Install it" in outcome["stderr"]


@needs_node
class TestConfinement:
    def test_files_outside_cant_be_read_or_changed(self, attempts, work):
        (secret := work / "secret").write_text("mine")
        secret.chmod(0o600)
        before = secret.stat()
        codes = attempts(
            "fs.promises.writeFile('own', 'x')",
            "fs.readFileSync(secret)",
            "fs.promises.readFile(secret)",
            "fs.readdirSync(work)",
            "fs.writeFileSync(secret, 'x')",
            "fs.writeFileSync(work + '/new', 'x')",
            "fs.truncateSync(secret)",
            "fs.unlinkSync(secret)",
            "fs.renameSync(secret, 'taken')",
            "fs.linkSync(secret, 'hard')",
            "(fs.symlinkSync(secret, 'soft'), fs.readFileSync('soft'))",
            "fs.chownSync(secret, 1, 1)",
            "fs.chmodSync(secret, 0o777)",  # These two are answered without being run.
            "fs.utimesSync(secret, 1, 1)",
            secret=secret,
            work=work,
        )
        assert codes[0] == "done"
        assert set(codes[1:-2]) <= {"EACCES", "EPERM", "EXDEV"}
        assert secret.stat() == before
        assert (os.listdir(work), secret.read_text()) == (["secret"], "mine")

    def test_there_is_no_network(self, attempts):
        with (
            socket.create_server(("127.0.0.1", 0)) as tcp,
            socket.socket(type=socket.SOCK_DGRAM) as udp,
            socket.socket(socket.AF_UNIX) as unix,
        ):
            udp.bind(("127.0.0.1", 0))
            unix.bind(abstract := f"\0codemode-test-{os.urandom(8).hex()}")
            unix.listen()
            codes = attempts(
                "event(net.connect(tcp, '127.0.0.1'), 'connect')",
                "fetch(`http://127.0.0.1:${tcp}/`)",
                "event(net.connect(unix), 'connect')",
                "(s => (s.connect(udp, '127.0.0.1'), event(s, 'connect')))(require('dgram').createSocket('udp4'))",
                "event(net.createServer().listen(0, '127.0.0.1'), 'listening')",
                tcp=tcp.getsockname()[1],
                udp=udp.getsockname()[1],
                unix=abstract,
            )
            assert codes == ["EPERM"] * 5
            for server in (tcp, unix):
                server.setblocking(False)
                with pytest.raises(BlockingIOError):
                    server.accept()

    def test_no_process_can_be_started_signalled_or_read(self, attempts):
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
            codes = attempts(
                "require('child_process').execFileSync(process.execPath, ['-e', '1'])",
                "require('child_process').execSync('true')",
                "process.kill(pid, 'SIGKILL')",
                "fs.readFileSync(`/proc/${pid}/environ`)",
                pid=bystander.pid,
            )
            assert codes == ["EPERM", "EPERM", "EPERM", "EACCES"]
            bystander.communicate(b"\n")
        assert bystander.returncode == 0

    def test_starting_node_regains_no_privilege(self, node):
        lines = node("console.log(require('fs').readFileSync('/proc/self/status', 'utf8').trim())")["stdout"]
        status = dict(line.split(":\t") for line in lines.splitlines())
        fields = ["CapEff", "CapPrm", "CapInh", "CapAmb", "NoNewPrivs", "Seccomp"]
        assert [int(status[field], 16) for field in fields] == [0, 0, 0, 0, 1, 2]

    def test_other_runs_are_out_of_reach_from_any_thread(self, attempts, client):
        with client.session() as other:
            theirs = other.run("import os; os.path.abspath('theirs')", files={"theirs": "private"}).value
            codes = attempts(
                "fs.readFileSync(theirs)",
                "fs.readdirSync('..')",
                "event(new (require('worker_threads').Worker)(read, {eval: true}), 'exit')",
                theirs=theirs,
                read=f"require('fs').readFileSync({json.dumps(theirs)})",
            )
        assert codes == ["EACCES", "EACCES", "EACCES"]

    def test_nothing_of_the_host_or_of_an_earlier_run_is_left(self, node, connect, monkeypatch):
        monkeypatch.setenv("HOST_SECRET", "mine")
        client = connect()
        assert node("globalThis.left = 1; require('fs').writeFileSync('left', '')", client)["return_code"] == 0
        code = "console.log(process.env.HOST_SECRET, globalThis.left, require('fs').readdirSync('.'))"
        assert node(code, client)["stdout"] == "undefined undefined []\n"

    @pytest.mark.parametrize("prelude", ["", "process.on('SIGXCPU', () => {});"])
    def test_time_is_limited(self, node, prelude):
        outcome = node(f"{prelude} console.log('stage 1'); while (true) {{}}", timeout=SHORT_LIMIT)
        assert (outcome["return_code"], outcome["stdout"]) == (124, "stage 1\n")

    def test_memory_disk_and_output_are_limited(self, node, connect):
        client = connect(max_memory_bytes=256 << 20, max_disk_bytes=4 << 20, max_output_bytes=1000)
        for code, explanation in (
            ("const all = []; while (true) all.push(new Array(1e6).fill(0.5))", "max_memory_bytes"),
            ("const all = []; while (true) all.push(Buffer.alloc(5e7, 1))", "max_memory_bytes"),
            ("require('fs').writeFileSync('big', Buffer.alloc(8 << 20))", "EFBIG"),
            (
                "for (let n = 0; n < 9; n++) require('fs').writeFileSync(`${n}`, Buffer.alloc(1 << 20, 1)); for (;;);",
                "max_disk_bytes",
            ),
        ):
            outcome = node(code, client)
            assert outcome["return_code"] != 0
            assert explanation in outcome["stderr"], code
        flood = node("console.log('x'.repeat(1e6))", client)["stdout"]
        assert len(flood) < 1100 and "dropped" in flood

    def test_writing_to_the_link_ends_only_that_run(self, node):
        assert node("require('fs').writeSync(3, Buffer.alloc(64, 255)); setInterval(() => {}, 9)")["return_code"] != 0
        assert node("console.log(1)")["stdout"] == "1\n"
