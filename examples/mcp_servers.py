"""One script that uses two MCP servers. Run it at the top of a git repository.

Needs the mcp extra, and `pip install mcp-server-time mcp-server-git`. It needs no model and no key.
"""

import os

from codemode import Codemode, ComponentRegistry

SCRIPT = """
now = tools["time.get_current_time"](timezone="Asia/Tokyo")
status = tools["git.git_status"](repo_path=repository)
{"day in Tokyo": now["day_of_week"], "branch": status.split("On branch ")[-1].splitlines()[0]}
"""

registry = ComponentRegistry()
registry.add_mcp_server("time", command=["mcp-server-time"])
registry.add_mcp_server("git", command=["mcp-server-git", "--repository", os.getcwd()])

with Codemode(registry) as codemode:
    print(", ".join(registry.list_tools()))
    print(codemode.run(SCRIPT, inputs={"repository": os.getcwd()}).text)
