import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from openai import OpenAI
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageFunctionToolCall
from openai.types.chat import ChatCompletionToolMessageParam as ToolMessage
from openai.types.responses import FunctionToolParam, ResponseFunctionToolCall
from openai.types.responses.response_input_param import FunctionCallOutput
from pydantic import TypeAdapter
from support.docs import blocks
from support.scripted_model import ScriptedModel, last_text, tool_call

from codemode import InputError, current_context
from codemode.integrations.sdk import SdkTool


def chat_call(arguments, name="execute"):
    function = {"name": name, "arguments": arguments}
    return ChatCompletionMessageFunctionToolCall(id="c1", type="function", function=function)


def responses_call(code):
    arguments = json.dumps({"code": code})
    return ResponseFunctionToolCall(id="fc1", call_id="c1", type="function_call", name="execute", arguments=arguments)


def tool_use(code):
    return {"type": "tool_use", "id": "c1", "name": "execute", "input": {"code": code}}


def conforms(kind, value):
    return TypeAdapter(kind).validate_python(value) == value


@pytest.fixture(autouse=True)
def tools(registry):
    registry.register_tool("whoami", lambda: current_context())
    registry.register_tool("secret", lambda: 1)


def test_the_definitions_have_each_apis_shape(client):
    tool = SdkTool(client, name="python")
    chat, responses, anthropic = map(tool.definition, ["openai-chat", "openai-responses", "anthropic"])
    assert conforms(ChatCompletionFunctionToolParam, chat)
    assert conforms(FunctionToolParam, responses)
    assert anthropic == {
        "name": "python",
        "description": responses["description"],
        "input_schema": responses["parameters"],
    }
    assert "def whoami()" in chat["function"]["description"]
    with pytest.raises(InputError, match="openai-chat"):
        tool.definition("openai")


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_call_is_answered_in_its_own_format(client, asynchronous):
    def answer(call):
        tool = SdkTool(client)
        return asyncio.run(tool.answer_async(call, context=42)) if asynchronous else tool.answer(call, context=42)

    code = "print(tools.whoami())"
    call = chat_call(json.dumps({"code": code}))
    assert answer(call) == answer(call.model_dump()) == {"role": "tool", "tool_call_id": "c1", "content": "42"}
    assert conforms(ToolMessage, answer(call))
    assert answer(responses_call(code)) == {"type": "function_call_output", "call_id": "c1", "output": "42"}
    assert answer(tool_use(code)) == {"type": "tool_result", "tool_use_id": "c1", "content": "42", "is_error": False}
    assert answer(tool_use("1 / 0"))["is_error"]
    assert "ERROR: the arguments must be" in answer(chat_call("{"))["content"]


@pytest.mark.parametrize(
    "arguments", ["", '{"code": "print(', "[]", '{"code": 1}', '{"script": "1"}', "[" * 100_000], ids=len
)
def test_bad_arguments_are_told_to_the_model(client, arguments):
    assert '{"code": "<the script>"}' in SdkTool(client).answer(chat_call(arguments))["content"]


def test_a_tool_called_directly_is_pointed_to_the_script(client):
    assert "Call 'execute' with a script" in SdkTool(client).answer(chat_call('{"code": "1"}', "whoami"))["content"]


def test_what_is_not_a_call_is_the_callers_mistake(client):
    with pytest.raises(InputError, match="not 'text'"):
        SdkTool(client).answer({"type": "text", "text": "hello"})


def test_one_filter_binds_the_definition_and_the_answers(client):
    tool = SdkTool(client, iter(["whoami"]))
    assert "secret" not in tool.definition("anthropic")["description"]
    assert "no tool 'secret'" in tool.answer(tool_use("tools.secret()"))["content"]
    assert not tool.answer(tool_use("tools.whoami()"))["is_error"]


def test_each_conversation_keeps_its_own_variables(connect):
    tool = SdkTool(connect(), session=True, timeout=20)
    tool.answer(tool_use("name = tools.whoami()"), context="ann", conversation="1")
    assert tool.answer(tool_use("print(name)"), conversation="1")["content"] == "ann"
    assert "NameError" in tool.answer(tool_use("print(name)"), conversation="2")["content"]
    assert "are kept" in tool.definition("anthropic")["description"]


def test_a_script_is_held_to_the_timeout(client):
    assert SdkTool(client, timeout=0.1).answer(tool_use("import time; time.sleep(5)"))["is_error"]


def test_a_pause_reaches_the_caller(client, registry):
    registry.register_tool("pay", lambda: "paid", requires_approval=True)
    results = []
    reply = SdkTool(client, on_result=results.append).answer(tool_use("tools.pay()"))
    assert "paused" in reply["content"]
    assert client.resume(results[0].continuation, approve=[results[0].pending[0].id]).value == "paid"


def test_figures_go_to_the_apis_that_take_images(client):
    code = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
    responses, anthropic = map(SdkTool(client).answer, [responses_call(code), tool_use(code)])
    assert conforms(FunctionCallOutput, responses)
    assert responses["output"][1]["image_url"].startswith("data:image/png;base64,iVBOR")
    assert anthropic["content"][1]["source"]["data"].startswith("iVBOR")


def test_the_example_finishes_its_task():
    example = Path(__file__).parents[2] / "examples" / "sdk_loop.py"
    code = "[part for part in tools.list_parts() if tools.in_stock(part) < 20]"
    with ScriptedModel(tool_call("execute", code=code), last_text) as model:
        ran = subprocess.run([sys.executable, example], env=os.environ | model.env, capture_output=True, text=True)
    assert ran.stdout == '["nut", "washer"]\n', ran.stderr
    assert "def in_stock(part: str) -> int" in model.requests[0]["tools"][0]["function"]["description"]


def test_the_documented_responses_loop_works(client):
    outputs, requests = [[responses_call("6 * 7").model_dump()], []], []

    def respond(request):
        requests.append(json.loads(request.content))
        return httpx.Response(200, json={"output": outputs.pop(0)})

    transport = httpx.Client(transport=httpx.MockTransport(respond), trust_env=False)
    openai = OpenAI(api_key="unused", base_url="http://127.0.0.1/v1", http_client=transport)
    exec(blocks("sdk.md", "py")[0], {"openai": openai, "tool": SdkTool(client), "model": "m", "task": "t"})
    assert requests[1]["input"][-1] == {"type": "function_call_output", "call_id": "c1", "output": "42"}


def test_the_documented_anthropic_loop_works(client):
    contents = [[SimpleNamespace(**tool_use("6 * 7"))], [SimpleNamespace(type="text")]]
    messages = SimpleNamespace(create=lambda **request: SimpleNamespace(content=contents.pop(0)))
    names = {"anthropic": SimpleNamespace(messages=messages), "tool": SdkTool(client), "model": "m", "task": "t"}
    exec(blocks("sdk.md", "py")[1], names)
    assert names["messages"][-1]["content"][0]["content"] == "42"


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("stock()", 'tools["stock"](...)'),
        ("git.status()", 'tools["git.status"](...)'),
        ("status()", 'tools["git.status"](...)'),
        ("from tools import stock", "already a global"),
    ],
)
def test_a_model_that_takes_the_stubs_for_a_module_is_shown_the_form_that_works(client, registry, code, advice):
    for name in ("stock", "git.status"):
        registry.register_tool(name, lambda: 1)
    assert advice in SdkTool(client).answer(tool_use(code))["content"]


def test_that_advice_does_not_reveal_a_hidden_tool(client, registry):
    absent = SdkTool(client, []).answer(tool_use("stock()"))
    registry.register_tool("stock", lambda: 1)
    assert SdkTool(client, []).answer(tool_use("stock()")) == absent


@pytest.mark.parametrize(
    ("option", "value"),
    [("client", None), ("tool_filter", 5), ("name", None), ("on_result", 5), ("on_result", asyncio.sleep)],
)
def test_a_bad_option_is_refused_when_the_tool_is_made(client, option, value):
    with pytest.raises(InputError, match="a Codemode" if option == "client" else option):
        SdkTool(**{"client": client, option: value})


DRAWING = "from PIL import Image\ndef draw(width): Image.new('1', (width, 1)).show()\n"


def test_a_failed_scripts_images_stay_out_of_anthropics_error(client):
    code = DRAWING + "draw(1); 1 / 0"
    responses, anthropic = map(SdkTool(client).answer, [responses_call(code), tool_use(code)])
    assert [part["type"] for part in responses["output"]] == ["input_text", "input_image"]
    assert anthropic["is_error"]
    assert anthropic["content"].endswith("Images that you aren't shown: 1 because the script failed.")


@pytest.mark.parametrize(
    ("code", "sent", "reason"),
    [
        ("for _ in range(23): draw(1)", 20, "3 because one reply holds 20 images"),
        ("draw(8001); draw(8000)", 1, "draw it smaller"),
        ("import os; Image.frombytes('L', (2000, 2000), os.urandom(4_000_000)).show(); draw(1)", 1, "draw it smaller"),
        ("display({'image/png': b'\\x89PNG\\r\\n\\x1a\\n'}, raw=True); draw(1)", 1, "isn't a whole PNG"),
    ],
)
def test_images_that_the_api_would_refuse_are_left_out_and_counted(client, code, sent, reason):
    text, *images = SdkTool(client).answer(tool_use(DRAWING + code))["content"]
    assert len(images) == sent
    assert reason in text["text"]


def test_a_second_try_repeats_no_call(client, registry):
    sent, execute = [], SdkTool(client.with_options(tenant=lambda user: user))
    registry.register_tool("send", lambda to: sent.append(to))
    failure = execute.answer(tool_use("tools.send('ann')\n1 / 0"), context="ada")["content"]
    line = re.search(r"tools\['__continue__'\].*", failure)[0]
    execute.answer(tool_use(f"{line}\ntools.send('ann')\ntools.send('bob')"), context="ada")
    assert sent == ["ann", "bob"]
