"""The cost of tool calls and of values, and how it grows."""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import peers
from msgspec import msgpack
from timing import judge, latency, ratio, show

from codemode import Codemode, ComponentRegistry

SEQUENTIAL = "total = 0\nfor n in range({count}):\n    total = {add}(total, 1)\ntotal"
MAPPED = "sum(tools.add.map([{{'a': 0, 'b': 1}}] * {count}))"


def registry_of(**tools: object) -> ComponentRegistry:
    registry = ComponentRegistry()
    for name, tool in tools.items():
        registry.register_tool(name, tool)
    return registry


async def _add_async(a: int, b: int) -> int:
    return a + b


def calls() -> None:
    smolagents, ours = peers.smolagents(), SEQUENTIAL.format(count=1000, add="tools.add")
    awaiting = SEQUENTIAL.format(count=1000, add="tools.add_async")
    registry = registry_of(add=peers.add, add_async=_add_async)
    with Codemode(registry) as client, peers.monty() as monty, asyncio.Runner() as loop:
        contenders = {
            "Codemode, 1,000 in sequence": lambda: client.run(ours).value,
            "The same, under `run_async`": lambda: loop.run(client.run_async(ours)).value,
            "The same, with an async tool": lambda: loop.run(client.run_async(awaiting)).value,
            "Codemode, 10,000 through `map`": lambda: client.run(MAPPED.format(count=10_000)).value / 10,
            "Monty's default, 1,000 in sequence": lambda: monty(SEQUENTIAL.format(count=1000, add="add")),
            "smolagents, in the host's own process": lambda: smolagents(SEQUENTIAL.format(count=1000, add="add")),
        }
        figures = latency(contenders, 1000, rounds=20, per=1000)
    blocking, on_loop, _, mapped, theirs, _ = contenders
    figures[mapped].samples[:] = [sample / 10 for sample in figures[mapped].samples]
    show("A tool call", figures)
    judge("Calls in sequence", ratio(figures, blocking, theirs), "times Monty", at_most=2)
    judge("Calls in sequence, under `run_async`", ratio(figures, on_loop, theirs), "times Monty", at_most=2)
    judge("Calls through `map`", ratio(figures, mapped, theirs), "times Monty", at_most=0.5)


def fan_out() -> None:
    code = "import asyncio\nlen(await asyncio.gather(*[tools.slow() for _ in range(50)]))"
    with Codemode(registry_of(slow=lambda: time.sleep(0.1))) as client:
        figures = latency({"Codemode": lambda: client.run(code).value}, 50, rounds=10)
    show("50 concurrent calls of a 100 ms tool", figures)
    judge("50 concurrent calls of a 100 ms tool", figures["Codemode"].median / 1000, "s", at_most=0.3)


def values() -> None:
    rows = [{"id": n, "name": f"row {n}", "score": n / 7, "active": n % 2 == 0} for n in range(100_000)]
    least = "Encoding, a socket and decoding"
    for title, value in (("A 50 MB bytes value", bytes(range(250)) * 200_000), ("100,000 row dicts", rows)):
        with Codemode(registry_of(get=lambda value=value: value)) as client:
            assert client.run("tools.get()").value == value  # Once, since comparing would take most of the time.
            contenders = {
                "Codemode, from a tool to a script": lambda: client.run("len(tools.get())").value,
                least: lambda value=value: len(_over_a_socket(value)),
            }
            show(title, figures := latency(contenders, len(value), rounds=10))
            judge(
                title, ratio(figures, next(iter(contenders)), least), "times encoding, a socket and decoding", at_most=3
            )


def _over_a_socket(value: object) -> object:
    payload = msgpack.encode(value)
    sender, receiver = socket.socketpair()
    with sender, receiver, ThreadPoolExecutor(1) as thread:
        thread.submit(sender.sendall, payload)
        return msgpack.decode(receiver.recv(len(payload), socket.MSG_WAITALL))


def growth() -> None:
    def with_tools(count: int) -> ComponentRegistry:
        return registry_of(**{f"tool_{n}": peers.add for n in range(count)})

    with Codemode(registry_of(add=peers.add, make=lambda size: bytes(size))) as client:
        works = {
            "tools, registered and listed": lambda times: _listed(client, with_tools(1000 * times)) == 1000 * times,
            "calls": lambda times: client.run(MAPPED.format(count=2000 * times)).value == 2000 * times,
            "output": lambda times: (
                client.run(f"for _ in range({1000 * times}): print('x' * 99)").stdout == f"{'x' * 99}\n" * 1000 * times
            ),
            "value": lambda times: client.run(f"tools.make({5_000_000 * times}).count(0)").value == 5_000_000 * times,
        }
        for name, work in works.items():
            contenders = {"Once": lambda work=work: work(1), "Ten times": lambda work=work: work(10)}
            show(f"Ten times the {name}", figures := latency(contenders, True, rounds=7))
            judge(f"Ten times the {name}", ratio(figures, "Ten times", "Once"), "times the time", at_most=12)

    with Codemode(with_tools(1)) as few, Codemode(with_tools(10_000)) as many:
        contenders = {
            "With one tool": lambda: few.run("tools.tool_0(2, 2)").value,
            "With 10,000 tools": lambda: many.run("tools.tool_0(2, 2)").value,
        }
        show("A run with one call", figures := latency(contenders, 4, rounds=10, turn=10, pause=0.02))
        judge("10,000 tools", ratio(figures, "With 10,000 tools", "With one tool"), "times a run with one", at_most=1.1)


def _listed(client: Codemode, registry: ComponentRegistry) -> int:
    earlier, client.registry = client.registry, registry
    count = client.run("tools['__list__']()['count']").value
    client.registry = earlier
    return count
