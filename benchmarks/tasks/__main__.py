"""Twenty tasks on stateful tools, with faults midway, for a model to work through from a command line.

    python benchmarks/tasks FOLDER show N           the tool's description, and task N of 1 to 20
    python benchmarks/tasks FOLDER run N < script   runs the script, and prints only the result's text
    python benchmarks/tasks FOLDER score

The folder keeps the state between commands, and the store there keeps the tokens. The model should see nothing but
what `show` and `run` print. A pause is approved at once, upcoming calls included.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

from tasks import TASKS

from codemode import ClientConfig, Codemode, ComponentRegistry
from codemode._util import steps
from codemode.integrations.runner import Runner


def load(folder, number):
    path = folder / f"{number}.json"
    return json.loads(path.read_text()) if path.exists() else {"ledger": [], "counts": {}, "scripts": []}


def connect(folder, world):
    registry = ComponentRegistry()
    for name, member in vars(type(world)).items():
        if callable(member):
            registry.register(getattr(world, name))
    return Codemode.from_client_config(ClientConfig(store_url=f"sqlite:///{folder / 'store.db'}"), registry)


def description(folder, number):
    with connect(folder, TASKS[number - 1].world(load(folder, number), {})) as client:
        return Runner(client, None, "execute").description


def run(folder, number, code):
    task, state = TASKS[number - 1], load(folder, number)
    world, pauses = task.world(state, task.faults), 0
    with connect(folder, world) as client:
        runner = Runner(client, None, "execute")  # What every framework's tool is made of.
        answer = steps.run(runner.run(code, number))
        while (result := answer.result).continuation:
            pauses += 1
            options = {"approve": [call.id for call in result.pending + result.upcoming], "context": number}
            answer = steps.run(runner.resume(result.continuation, result.stdout, result.stderr, **options))
    tripped = task.odd_data and result.status == "error" and result.error.type in ("KeyError", "TypeError")
    ending = "ok" if result.success else "fault" if world.struck or tripped else "mistake"
    state["scripts"].append({"code": code, "text": answer.text, "ending": ending, "pauses": pauses})
    (folder / f"{number}.json").write_text(json.dumps(state, indent=1))
    return answer.text


def score(folder):
    """A script that an injected fault or an odd row ended has run. Any other failure is the model's mistake."""
    totals = Counter()
    for number, task in enumerate(TASKS, 1):
        state = load(folder, number)
        made, wanted = (Counter(map(tuple, effects)) for effects in (state["ledger"], task.effects))
        repeated = sum(max(0, count - max(1, wanted[effect])) for effect, count in made.items())
        endings = [script["ending"] for script in state["scripts"]]
        continued = sum("__continue__" in script["code"] for script in state["scripts"])
        totals.update(right=made == wanted, repeated=repeated, scripts=len(endings), mistakes=endings.count("mistake"))
        totals.update(first=endings[:1] in (["ok"], ["fault"]), continued=continued)
        print(f"{number:2} {'right' if made == wanted else 'WRONG'}, {repeated} repeated: {' '.join(endings)}")
    print(f"First scripts that ran: {totals['first']} of {len(TASKS)}")
    print(f"All scripts that ran: {totals['scripts'] - totals['mistakes']} of {totals['scripts']}")
    print(f"Scripts with __continue__: {totals['continued']}")
    print(f"Right final states: {totals['right']} of {len(TASKS)}")
    print(f"Repeated effects: {totals['repeated']}")
    print(f"Longest description: {max(len(description(folder, n)) for n in range(1, len(TASKS) + 1, 5)):,} characters")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("command", choices=["show", "run", "score"])
    parser.add_argument("number", type=int, nargs="?", choices=range(1, len(TASKS) + 1), metavar="N")
    arguments = parser.parse_args()
    folder, number = arguments.folder.absolute(), arguments.number
    folder.mkdir(parents=True, exist_ok=True)
    if arguments.command == "score":
        score(folder)
    elif number is None:
        parser.error(f"{arguments.command} needs a task's number")
    elif arguments.command == "show":
        print(f"{description(folder, number)}\n\nTask {number}: {TASKS[number - 1].text}")
    else:
        print(run(folder, number, sys.stdin.read()))


if __name__ == "__main__":
    main()
