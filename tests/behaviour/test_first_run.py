def test_a_script_calls_a_host_tool(client, registry):
    def add(a: int, b: int) -> int:
        return a + b

    registry.register(add)
    assert client.execute("result = tools['add'].run(a=1, b=2)") == "3"
