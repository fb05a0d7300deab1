"""The methods that ask a model, and how code is taken from its reply."""

import asyncio

import pytest
from support.scripted_model import HttpError, Reply, last_text

from codemode import CodeAgent, ConfigError, InputError, ModelError
from codemode._util import source

BACKTICKS = 'text = """\n```\ninside\n```\n"""\nprint(text)'


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("print(1)", "print(1)"),
        ("    print(1)\n", "print(1)"),
        ("Here it is:\n\n```python\nprint(1)\n```\nEnjoy!", "print(1)"),
        ("Here it is: ```python\nprint(1)\n```\nEnjoy!", "print(1)"),
        ("\ufeff```Python3\r\nprint(1)\r\n```\r\n", "print(1)"),
        ('```py title="a.py"\nprint(1)\n```', "print(1)"),
        ("~~~\nprint(1)\n~~~", "print(1)"),
        ("```python\nprint(1)", "print(1)"),
        ("```python\nprint(1)```", "print(1)"),
        ("1. Run:\n   ```python\n   if x:\n       y()\n   ```", "if x:\n    y()"),
        ("It prints:\n```\n42\n```\nwith:\n```python\nprint(6 * 7)\n```", "print(6 * 7)"),
        ("It prints:\n```\ntotal: 42\n```\nwith:\n```\nprint(6 * 7)\n```", "print(6 * 7)"),
        ("```bash\npip install x\n```\n```python\nimport x\n```", "import x"),
        ('```python\nprint("```")\nprint(2)\n```', 'print("```")\nprint(2)'),
        (f"```python\n{BACKTICKS}\n```\nThat is all.", BACKTICKS),
        (f"````python\n{BACKTICKS}\n````", BACKTICKS),
        (BACKTICKS, BACKTICKS),
        ("<think>Maybe\n```python\nwrong()\n```\n</think>\n```python\nright()\n```", "right()"),
        ("Maybe\n```python\nwrong()\n```\n</think>\n```python\nright()\n```", "right()"),
        ("```python\nend = '''\n</think>\n'''\n```", "end = '''\n</think>\n'''"),
        ("end = '''\n</think>\n'''", "end = '''\n</think>\n'''"),
        ("```python print(1)```", "print(1)"),
        ("Use `print`: ```python\nprint(1)\n```", "print(1)"),
        ("```python\nprint(1)```\nIt prints:\n```\n1\n```", "print(1)"),
        ("```python\nprint(1)\n``` It prints 1.", "print(1)"),
        ("```python\nx = 1  # ```\ny = 2\n```", "x = 1  # ```\ny = 2"),
        ("```python\n!pip install x\n```\n```python\nimport x\n```", "import x"),
        ("```python\n>>> f()\n2\n```\n```python\n```\n```python\ndef f(): return 2\n```", "def f(): return 2"),
        ("```python\ndef f(:\n```\nUse it so:\n```python\nf()\n```", "def f(:"),
        ("Sorry, my mistake.\n```python\nprint(1)\n```", "print(1)"),
        ("```python\ndef broken(:\n```", "def broken(:"),
    ],
)
def test_code_is_taken_from_a_reply(reply, code):
    assert CodeAgent(llm=lambda messages: reply).generate("anything") == code


@pytest.mark.parametrize(
    ("language", "reply", "code"),
    [
        ("javascript", "```\n42\n```\n```js\nconsole.log(42)\n```", "console.log(42)"),
        ("JS", "```\n42\n```\n```\nconsole.log(42)\n```", "console.log(42)"),
        ("javascript", "console.log(42)", "console.log(42)"),
        ("C++", "So:\n```cpp\nint main() {}\n```", "int main() {}"),
        ("sql", "SELECT 1", "SELECT 1"),
    ],
)
def test_other_languages_can_be_written_though_they_may_not_run(language, reply, code):
    assert CodeAgent(llm=lambda messages: reply).generate("anything", language) == code


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply("```python\nprint(1)\n```", finish_reason="length"), "cut off by the token limit"),
        (Reply(None), "reply is empty"),
        (" \n", "reply is empty"),
        ("<think>Hmm", "reply is empty"),
        (Reply(refusal="Not that."), "refused: 'Not that.'"),
        (Reply("", finish_reason="content_filter"), "refused"),
        ("I can't help with that.", "refused"),
        ("Which file do you mean?", "holds no python code: 'Which file"),
        ("No", "holds no python code"),
        ("```python\n```", "holds no python code"),
        ("```bash\nls\n```", "holds no python code"),
        (HttpError(401, "wrong key"), "'gpt-4o-mini' at http://127.0.0.1.*wrong key"),
        (HttpError(404, "no such model"), "no such model.*llm=, --model or OPENAI_MODEL_NAME"),
    ],
)
def test_a_reply_without_usable_code_is_a_clear_error(make_agent, reply, message):
    with pytest.raises(ModelError, match=message):
        make_agent(reply).generate("anything")


def test_a_reply_that_repeats_a_broken_fence_is_not_parsed_without_end(monkeypatch):
    parsed, parse = [], source.parse
    monkeypatch.setattr(source, "parse", lambda text: parsed.append(text) or parse(text))
    assert CodeAgent(llm=lambda messages: "```python\nx = ('''\n```\n" * 8000).generate("anything") == "x = ('''"
    assert len(parsed) < 2000


@pytest.mark.filterwarnings("error")
def test_a_warning_in_the_code_is_not_the_hosts():
    assert CodeAgent(llm=lambda messages: r"print('\d')").generate("anything") == r"print('\d')"


@pytest.mark.parametrize(("reply", "message"), [("I'm sorry, but no.", "refused"), ("Which file?", "no javascript")])
def test_prose_is_not_taken_for_javascript(make_agent, reply, message):
    with pytest.raises(ModelError, match=message):
        make_agent(reply).generate("anything", "javascript")


@pytest.mark.parametrize("method", ["fix", "refactor"])
def test_a_quotation_of_the_old_code_is_not_the_answer(method):
    old, new, usage = "def add(a, b):\n    return a - b", "def add(a, b):\n    return a + b", "print(add(1, 2))"

    def answer(*fences):
        reply = "".join(f"Then:\n```python\n{fence}\n```\n" for fence in fences)
        return getattr(CodeAgent(llm=lambda messages: reply), method)(old)

    assert answer(old, new, usage) == answer("return a - b", new) == answer(new, old) == new
    assert answer(old, usage) == old


@pytest.mark.parametrize("method", ["generate", "refactor", "fix", "review", "explain"])
def test_a_request_that_is_not_text_is_refused_before_the_model_is_asked(make_agent, model, method):
    for request, message in ((None, "not NoneType"), (["x"], "not list"), (" ", "is empty")):
        with pytest.raises(InputError, match=message):
            getattr(make_agent(), method)(request)
    assert not model.requests


@pytest.mark.parametrize("twin", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize(
    ("method", "arguments", "returns_code"),
    [
        ("generate", {"prompt": "add two {numbers}"}, True),
        ("refactor", {"code": "x=1", "instructions": "use better names"}, True),
        ("fix", {"code": "x=", "error": "SyntaxError"}, True),
        ("review", {"code": "x=1"}, False),
        ("explain", {"code": "x=1"}, False),
    ],
)
def test_each_method_sends_its_arguments_and_returns_code_or_text(model, method, arguments, returns_code, twin):
    model.replies.append(reply := "Like so:\n```js\nlet y = 2\n```")
    with CodeAgent("Ada", "some-model", instructions="Be brief.", base_url=model.base_url, api_key="key") as agent:
        answer = getattr(agent, "a" * twin + method)(**arguments, language="javascript", temperature=0.25)
        assert (asyncio.run(answer) if twin else answer) == ("let y = 2" if returns_code else reply)
    (request,) = model.requests
    assert (request["model"], request["temperature"]) == ("some-model", 0.25)
    assert model.headers[0]["Authorization"] == "Bearer key"
    assert all(word in request["messages"][0]["content"] for word in ("Ada", "Be brief.", "javascript"))
    assert all(value in last_text(request) for value in arguments.values())


def test_code_in_a_prompt_cant_close_its_fence(make_agent, model):
    make_agent("Fine.").review(BACKTICKS)
    assert last_text(model.requests[0]) == f"````python\n{BACKTICKS}\n````"


def test_the_usual_variables_name_the_model(model, monkeypatch):
    model.default = "x = 1"
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    CodeAgent().generate("anything")
    monkeypatch.setenv("OPENAI_MODEL_NAME", "from-the-environment")
    CodeAgent().generate("anything")
    CodeAgent(model="named").generate_code("anything")
    assert [request["model"] for request in model.requests] == ["gpt-4o-mini", "from-the-environment", "named"]
    assert model.headers[0]["Authorization"] == "Bearer scripted"


def test_no_key_is_needed_until_the_model_is(client):
    agent = CodeAgent(codemode=client)
    assert agent.execute("print(6 * 7)")["stdout"] == "42\n"
    with pytest.raises(ConfigError, match="OPENAI_API_KEY"):
        agent.generate("anything")


def test_an_async_function_can_be_the_model_and_runs_on_the_callers_loop():
    loops = []

    async def llm(messages):
        loops.append(asyncio.get_running_loop())
        return f"print({messages[-1]['content']!r})"

    async def main():
        assert await CodeAgent(llm=llm).agenerate("hi") == "print('hi')"
        assert loops == [asyncio.get_running_loop()]

    asyncio.run(main())
    assert CodeAgent(llm=llm).generate("ho") == "print('ho')"


def test_a_model_of_the_wrong_kind_is_named():
    with pytest.raises(ConfigError, match="not int"):
        CodeAgent(llm=4)
    with pytest.raises(ModelError, match="must be a string, not dict"):
        CodeAgent(llm=lambda messages: {"content": "x"}).explain("x")


def test_verbose_reports_on_stderr(capsys):
    CodeAgent(llm=lambda messages: "x = 1").generate("anything")
    assert capsys.readouterr() == ("", "")
    CodeAgent("Ada", lambda messages: "x = 1", verbose=True).generate("anything")
    assert capsys.readouterr() == ("", "Ada: asking the model for python code\n")
