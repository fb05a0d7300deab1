"""multiprocessing and process pools work, with no child process."""

import threading

import pytest
from support.plain import assert_runs_as_plain_python

PRELUDE = """
import asyncio, multiprocessing as mp, random, sqlite3, sys, time
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing.managers import BaseManager, SharedMemoryManager, SyncManager
def square(n): return n * n
def fail(n): raise KeyError(n)
def grow(items): items.append(0); return items
def estimate(seed):
    random.seed(seed)
    return sum(random.random() for _ in range(200_000))
def connect(n):
    global database
    database = sqlite3.connect(":memory:")
    database.execute(f"create table t as select {n}")
def query(n): return database.execute("select * from t").fetchone()[0] + n
def count(value, lock, array, place):
    for _ in range(100):
        with lock: value.value += 1
    array[place] = place + 1
def answer(end): end.send(end.recv() * 2); end.close()
def consume(jobs, done):
    for job in iter(jobs.get, None): done.put(job * 2); jobs.task_done()
def note(table, items, key): table[key] = key; items.append(key)
def spin():
    while True: pass
def fill(name):
    from multiprocessing.shared_memory import SharedMemory
    block = SharedMemory(name); block.buf[0] = 7; block.close()
class Worker(mp.Process):
    def run(self): print(mp.current_process().name, mp.parent_process().name); sys.exit(3)
class Echo(mp.Process):
    def __init__(self, end): super().__init__(); self.end, self.seen = end, []
    def run(self): self.seen.append(self.end.recv()); self.end.send(self.seen)
def wait(event): return event.wait()
class Tally:
    total = 0
    def add(self, n): self.total += n; return self.total
class OwnManager(BaseManager): pass
OwnManager.register("Tally", Tally)
def add_to(tally, n): tally.add(n)
def run(*processes):
    [process.start() for process in processes], [process.join() for process in processes]
    return [process.exitcode for process in processes]
"""

PROGRAMS = {
    "imap over generators": """
import itertools
with mp.Pool(2) as pool:
    print(next(n for n in pool.imap(square, itertools.count()) if n > 1100**2))
with mp.Pool(2) as pool:
    squares = pool.imap_unordered(square, (n for n in range(2100)))
    pool.close(), pool.join()
    print(sum(squares))
""",
    "imap with a timeout": """
with mp.Manager() as manager, mp.Pool(2) as pool:
    released = manager.Event()
    both = [pool.imap(wait, [released]), pool.imap_unordered(wait, [released])]
    for results in both:
        try: results.next(0.01)
        except mp.TimeoutError: print("not yet")
    released.set()
    print([(results.next(60), list(results)) for results in both])
""",
    "workers that ignore Ctrl-C": """
import signal
with mp.Pool(2, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
    print(pool.map(square, [1, 2]), signal.getsignal(signal.SIGINT) is signal.SIG_IGN)
""",
    "a subclass with attributes": """
ours, theirs = mp.Pipe()
(echo := Echo(theirs)).start()
theirs.close()
ours.send(1)
print(ours.recv(), echo.join(), echo.seen)
""",
    "an executor": """
with ProcessPoolExecutor(2) as pool:
    print(sum(pool.map(abs, [-1, 2])), list(pool.map(pow, [2, 3], [2, 2], chunksize=2)))
    print(sorted(job.result() for job in as_completed(pool.submit(square, n) for n in range(9))))
    print(repr(pool.submit(fail, 1).exception()))
    items = [1]
    print(pool.submit(grow, items).result(), items)
    async def main(): return await asyncio.get_running_loop().run_in_executor(pool, square, 4)
    print(asyncio.run(main()))
""",
    "a pool": """
with mp.Pool(2) as pool:
    print(pool.map(square, range(20)), pool.map(square, []), pool.starmap(pow, [(2, 3)]), pool.apply(square, (3,)))
    print(list(pool.imap(square, range(5), 2)), sorted(pool.imap_unordered(square, range(5))))
    pool.map_async(square, [1, 2], callback=print).wait()
    job = pool.apply_async(fail, (1,), error_callback=lambda error: print(repr(error)))
    job.wait()
    print(job.ready(), job.successful())
    try: pool.apply_async(time.sleep, (60,)).get(0.01)
    except mp.TimeoutError: print("too slow")
pool = mp.get_context("fork").Pool(2)
jobs = [pool.apply_async(square, (n,)) for n in range(3)]
pool.close(); pool.join()
print([job.get() for job in jobs])
mp.Pool(1).apply_async(spin)
""",
    "globals of its own": """
with mp.Pool(3) as pool: print(pool.map(estimate, range(4)))
with ProcessPoolExecutor(3, initializer=connect, initargs=(5,)) as pool: print(list(pool.map(query, range(9))))
""",
    "processes": """
value, lock, array = mp.Value("i", 0), mp.Lock(), mp.Array("d", 3)
print(run(*[mp.Process(target=count, args=(value, lock, array, n)) for n in range(3)]), value.value, array[:])
ours, theirs = mp.Pipe()
(child := mp.Process(target=answer, args=(theirs,))).start()
theirs.close(); ours.send(4)
print(ours.recv())
try: ours.recv()
except EOFError: print("closed", flush=True)
print(run(Worker(name="named")), run(mp.Process(target=fail, args=(1,))), mp.current_process().name)
(endless := mp.Process(target=spin)).start()
endless.join(0.01)
print(endless.is_alive(), endless.terminate(), endless.join(), endless.is_alive(), endless.exitcode, flush=True)
mp.Process(target=time.sleep, args=(60,), daemon=True).start()
mp.Process(target=print, args=("never joined",)).start()
""",
    "subclasses and managers": """
from multiprocessing.pool import Pool, ThreadPool
class OwnPool(Pool): pass
with OwnManager() as manager, OwnPool(1) as pool, ThreadPool(2) as threads:
    pool.starmap(add_to, [(tally := manager.Tally(), 1), (tally, 2)])
    print(tally.add(0), isinstance(mp.Pool(1), Pool), threads.map(square, [3]))
(manager := SyncManager()).start()
run(mp.Process(target=note, args=(table := manager.dict(), manager.list(), "a")))
print(table.keys(), manager.shutdown())
with SharedMemoryManager() as memory:
    print(run(mp.Process(target=fill, args=((block := memory.SharedMemory(8)).name,))), block.buf[0])
    print(list(memory.ShareableList([1, "a"])))
""",
    "what they share": """
jobs, done, barrier = mp.JoinableQueue(), mp.Queue(), mp.Barrier(2)
mp.Process(target=consume, args=(jobs, done), daemon=True).start()
[jobs.put(n) for n in range(3)], jobs.join()
print([done.get() for _ in range(3)], run(mp.Process(target=barrier.wait), mp.Process(target=barrier.wait)))
with mp.Manager() as manager, mp.Pool(2) as pool:
    table, items = manager.dict(), manager.list()
    pool.starmap(note, [(table, items, key) for key in "ab"])
    print(sorted(table.items()), sorted(items), manager.Event().is_set(), manager.Value("i", 2).value)
from multiprocessing.shared_memory import SharedMemory
block = SharedMemory(create=True, size=8)
print(run(mp.Process(target=fill, args=(block.name,))), block.buf[0], block.close(), block.unlink())
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_prints_what_it_would_with_processes(client, tmp_path, name):
    body = PROGRAMS[name].replace("\n", "\n    ")
    result = assert_runs_as_plain_python(client, tmp_path, f"{PRELUDE}if __name__ == '__main__':{body}")
    assert result.files == {}


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_every_start_method_stays_in_one_process(client, method):
    code = """
import multiprocessing as mp, os
mp.set_start_method(method)
pids = mp.SimpleQueue()
mp.Process(target=lambda: pids.put(os.getpid())).start()
{pids.get(), mp.Pool().apply(os.getpid)} == {os.getpid()}
"""
    assert client.run(code, inputs={"method": method}).value is True


def test_tasks_that_wait_for_tools_overlap(client, registry):
    registry.register_tool("meet", lambda barrier=threading.Barrier(3): barrier.wait(20))  # noqa: B008
    code = "from multiprocessing import Pool\nsorted(Pool(3).map(lambda _: tools.meet(), range(3)))"
    assert client.run(code).value == [0, 1, 2]


def test_tasks_that_sleep_overlap(client):
    code = """
import multiprocessing, time
flags = multiprocessing.Array("b", 2, lock=False)
def meet(side):
    flags[side] = 1
    for _ in range(400):
        if all(flags): return True
        time.sleep(0.01)
multiprocessing.Pool(2).map(meet, [0, 1])
"""
    assert client.run(code).value == [True, True]


def test_a_pool_pauses_for_approval_and_pays_once(client, registry):
    paid = []
    registry.register_tool("pay", lambda who, key: paid.append(who) or who, requires_approval=True)
    code = """
import multiprocessing, uuid
def pay(who): return tools.pay(who, str(uuid.uuid4()))
with multiprocessing.Pool(2) as pool:
    result = sorted(pool.imap_unordered(pay, "abc"))
"""
    result = client.run(code)
    while result.pending:
        result = client.resume(result.continuation, approve=[call.id for call in result.pending])
    assert (result.value, sorted(paid)) == (["a", "b", "c"], ["a", "b", "c"]), result.text


def test_a_pool_of_interpreters_works_where_python_has_one(client, registry):
    registry.register_tool("size", lambda n: abs(n))
    code = """
import concurrent.futures as futures
def size(n): return tools.size(n)
if result := hasattr(futures, "InterpreterPoolExecutor"):
    with futures.InterpreterPoolExecutor(2) as pool:
        result = sum(pool.map(size, [-1, 2]))
"""
    if (result := client.run(code)).value is False:
        pytest.skip("it came with Python 3.14")
    assert result.value == 3, result.text
