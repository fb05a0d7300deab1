"""Do real programs pass in the sandbox? Usage: conformance.py DATA_FOLDER

The folder holds HumanEval.jsonl.gz (OpenAI, MIT) and ds1000-even.jsonl.gz (Lai et al., CC-BY-SA-4.0).
Every HumanEval program must pass. So must every DS-1000 program that plain CPython passes here.
"""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from codemode import Codemode

TIMEOUT = 120
# Neither kind is run: the libraries aren't installed, and the others would download data.
NOT_RUNNABLE = re.compile(r"\b(import|from) (torch|tensorflow)|\bload_dataset\(|\bfetch_\w+\(|urlopen|urlretrieve")


def records(path: Path) -> list[dict]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def human_eval(folder: Path) -> dict[str, str]:
    return {
        task["task_id"]: f"{task['prompt']}{task['canonical_solution']}\n{task['test']}\ncheck({task['entry_point']})"
        for task in records(folder / "HumanEval.jsonl.gz")
    }


def ds1000(folder: Path) -> dict[str, str]:
    tasks = {f"DS-1000/{task['metadata']['problem_id']}": task for task in records(folder / "ds1000-even.jsonl.gz")}
    return {name: f"{task['code_context']}\ntest_execution({task['reference_code']!r})" for name, task in tasks.items()}


def sandbox_failures(client: Codemode, programs: dict[str, str]) -> dict[str, str]:
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        results = threads.map(lambda code: client.run(code, timeout=TIMEOUT).error, programs.values())
        return {name: str(error) for name, error in zip(programs, results, strict=True) if error}


def passes_on_cpython(code: str) -> bool:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "program.py").write_text(code, encoding="utf-8")
        command, environment = [sys.executable, "program.py"], os.environ | {"MPLBACKEND": "Agg"}
        try:
            subprocess.run(command, cwd=directory, env=environment, capture_output=True, timeout=TIMEOUT, check=True)
        except subprocess.SubprocessError:
            return False
    return True


def main(folder: Path) -> int:
    with Codemode.from_env() as client:
        programs = human_eval(folder)
        faults = sandbox_failures(client, programs)
        print(f"HumanEval: {len(programs) - len(faults)} of {len(programs)} pass in the sandbox")

        everything = ds1000(folder)
        programs = {name: code for name, code in everything.items() if not NOT_RUNNABLE.search(code)}
        failures = sandbox_failures(client, programs)
    ours = {name: error for name, error in failures.items() if passes_on_cpython(programs[name])}
    print(
        f"DS-1000: {len(programs) - len(failures)} pass in the sandbox, {len(failures) - len(ours)} fail on plain "
        f"CPython too, {len(ours)} fail only in the sandbox; {len(everything) - len(programs)} skipped"
    )
    for name, error in (faults | ours).items():
        print(f"{name}: {error[:300]}")
    return 1 if faults or ours else 0


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
