import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from support.docs import PAGES

import codemode


class Rates(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if (self.path, self.headers["Authorization"]) == ("/EUR", "key") else 403)
        self.end_headers()
        self.wfile.write(b'{"rate": 0.925}')


def test_the_request_fails_in_a_script_and_works_as_a_host_tool(monkeypatch):
    section = PAGES["migration.md"].read_text().partition("## Work that needs")[2]
    before, setup, call = re.findall(r"^```py\w*\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)
    with HTTPServer(("127.0.0.1", 0), Rates) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("RATES_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("RATES_KEY", "key")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        names = {name: getattr(codemode, name) for name in [*codemode.__all__, "CodeInterpreterTool"]}
        exec(setup, names)
        with names["client"]:
            assert "`tools`" in names["agent"].execute(before)["stderr"]
            assert eval(call, names)["stdout"] == "92.5\n"
        server.shutdown()
