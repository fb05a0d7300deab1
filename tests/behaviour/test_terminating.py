"""Terminating a process or a pool stops its own code, and harms nothing that the rest of the script uses."""

import pytest
from support.plain import assert_runs_as_plain_python

PRELUDE = """
import multiprocessing as mp, threading, time
def wait(event): return event.wait()
def announce(event): event.set(); time.sleep(60)
def spin(end):
    end.send("spinning")
    while True: pass
def produce(queue):
    for n in range(9): queue.put(n)
def take(lock):
    with lock: pass
def replace_a_waiter(target, shared):
    (first := mp.Process(target=target, args=(shared,))).start()
    time.sleep(0.2), first.terminate(), first.join()
    (second := mp.Process(target=target, args=(shared,), daemon=True)).start()
    time.sleep(0.2)
    return second
"""

PROGRAMS = {
    "while a result is handed over": """
with mp.Manager() as manager, mp.Pool(1) as pool:
    released, entered = manager.Event(), threading.Event()
    job = pool.apply_async(wait, (released,), callback=lambda _: (entered.set(), time.sleep(0.2), print("whole")))
    released.set(), entered.wait()
print(job.get())
""",
    "from a callback": """
with mp.Manager() as manager, mp.Pool(2) as pool:
    announced, released = manager.Event(), manager.Event()
    pool.apply_async(announce, (announced,), error_callback=print)
    job = pool.apply_async(wait, (released,), callback=lambda _: (pool.terminate(), print("stopped")))
    announced.wait(), released.set()
    print(job.get(), pool.join())
""",
    "with a pipe open": """
ours, theirs = mp.Pipe()
(child := mp.Process(target=spin, args=(theirs,))).start()
theirs.close()
print(ours.recv(), child.terminate(), child.join(), child.exitcode)
try: ours.recv()
except EOFError: print("closed")
""",
    "while it waits for room in a queue": """
(child := mp.Process(target=produce, args=(queue := mp.Queue(1),))).start()
while queue.empty(): time.sleep(0.01)
time.sleep(0.2), child.terminate(), child.join()
print(queue.get(), time.sleep(0.2), queue.empty())
""",
    "ahead of another that waits for a lock": """
(lock := mp.Lock()).acquire()
second = replace_a_waiter(take, lock)
print(lock.release(), second.join(20), second.exitcode)
""",
    "ahead of another that waits for room in a queue": """
(queue := mp.Queue(1)).put("first")
replace_a_waiter(produce, queue)
print(queue.get(), queue.get(timeout=20))
""",
}

# Threads change places so often that, over the rounds, a task is stopped on every line that it passes.
AT_ANY_MOMENT = """
import io, logging, multiprocessing as mp, sys, time
sys.setswitchinterval(1e-6)
logging.basicConfig(stream=io.StringIO())
queue = mp.Manager().Queue()
def work(n): return {work}
def work_on():
    while True: work(0)
for round in range(150):
    with mp.Pool(2) as pool:
        pool.map(work, range(2))
    child = mp.Process(target=work_on if round % 5 else int)
    child.start(), time.sleep(round % 7 / 10_000), work(round), child.terminate(), child.join()
    work(round)
round
"""


@pytest.mark.parametrize("name", PROGRAMS)
def test_terminating_has_the_effect_that_it_has_on_processes(client, tmp_path, name):
    body = PROGRAMS[name].replace("\n", "\n    ")
    assert_runs_as_plain_python(client, tmp_path, f"{PRELUDE}if __name__ == '__main__':{body}")


@pytest.mark.parametrize("work", ["n", "tools.double(n)", "logging.warning(n)", "queue.put(n), queue.get()"])
def test_the_script_goes_on_wherever_a_task_is_stopped(client, registry, work):
    registry.register_tool("double", lambda n: 2 * n)
    result = client.run(AT_ANY_MOMENT.format(work=work))
    assert (result.value, result.stderr) == (149, ""), result.text


def test_a_terminated_task_calls_no_more_tools(client, registry):
    refunds = []
    registry.register_tool("refund", lambda: refunds.append(1))
    code = """
import multiprocessing as mp, threading
began, ended = threading.Event(), threading.Event()
def work():
    try:
        began.set()
        while True: pass
    finally:
        try: tools.refund()
        finally: ended.set()
(child := mp.Process(target=work)).start()
began.wait(), child.terminate()
ended.wait(20)
"""
    assert (client.run(code).value, refunds) == (True, [])


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=refund).start()",
        "ThreadPoolExecutor().submit(refund)",
        "threading.Thread(target=lambda: ThreadPoolExecutor().submit(refund)).start()",
    ],
)
@pytest.mark.parametrize(
    "owner", ["child = mp.Process(target=work); child.start()", "child = mp.Pool(1); child.apply_async(work)"]
)
def test_nor_do_the_threads_that_it_started(client, registry, owner, start):
    refunds = []
    registry.register_tool("refund", lambda by: refunds.append(by))
    code = f"""
import multiprocessing as mp, queue, threading, time
from concurrent.futures import ThreadPoolExecutor
began, terminated, errors = threading.Event(), threading.Event(), queue.Queue()
def refund():
    terminated.wait()
    try: errors.put(tools.refund('by the child'))
    except ToolError as error: errors.put(str(error))
def work():
    {start}
    began.set()
    while True: time.sleep(0.01)
{owner}
began.wait(), child.terminate(), terminated.set()
ThreadPoolExecutor().submit(tools.refund.run, 'by the parent').result()
errors.get()
"""
    assert client.run(code).value == "the process that started this thread or task was terminated"
    assert refunds == ["by the parent"]
