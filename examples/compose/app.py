"""An application that runs beside the executor, and lends a script one of its functions."""

from codemode import Codemode, ComponentRegistry

registry = ComponentRegistry()


@registry.register
def stock(item: str) -> int:
    """How many of an item are in the warehouse."""
    return {"bolts": 120, "nuts": 75}[item]


SCRIPT = """
counts = tools["stock"].map([{"item": "bolts"}, {"item": "nuts"}])
result = sum(counts)
"""

with Codemode.from_env(registry) as codemode:
    print(f"{codemode.config.executor_url}: {codemode.execute(SCRIPT)}")
    visit = codemode.session(id="visits").run("visits = globals().get('visits', 0) + 1; visits")
    print(f"visit {visit.value}")
