"""A session that is rebuilt after any step equals one that never stopped."""

import secrets

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

SETUP = """
import asyncio, datetime, io, random, secrets, time, uuid
from concurrent.futures import ThreadPoolExecutor, as_completed
seen, names, log = [], set(), open('log', 'w+')
counter = (n * n for n in range(10**9))
class Box:
    def __init__(self): self.made = time.time_ns()
"""
STATE = """
log.flush()
seen, list(names), open('log').read(), log.tell(), counter.gi_frame.f_locals.get('n'), hash(random.getstate()[1])
"""
STEPS = [
    "seen.append(tools.write({n}))",
    "seen += tools.write.map([dict(n=n % 2) for n in range({n})])",
    "seen += [random.random(), str(uuid.uuid4()), secrets.token_hex({n})]",
    "random.seed({n})",
    "seen += [time.time(), time.monotonic(), time.perf_counter(), datetime.datetime.now()]",
    "seen.append(Box().made); print(Box())",
    "seen.append(tools.write(time.time_ns())); seen.append(time.time_ns())",
    "names.add(secrets.token_hex(4))",
    "log.write(open('given').read())",
    "seen.append(given + next(counter))",
    "seen.append({n}); raise ValueError(seen)",
    "seen.append(",
    "try: tools.write('no number' * {n} or None)\nexcept ToolError as error: seen.append(str(error))",
    "async def job(n): await asyncio.sleep(n / 1000); return tools.write(n), random.Random().random()\n"
    "seen += await asyncio.gather(*map(job, range({n})))",
    "with ThreadPoolExecutor(3) as pool:\n"
    "    seen += [job.result() for job in as_completed([pool.submit(uuid.uuid4) for _ in range({n})])]",
]


@settings(max_examples=10, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(steps=st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 4)), min_size=3, max_size=10))
def test_a_rebuilt_session_equals_one_that_never_stopped(here, there, ledger, steps):
    with here.session(id=secrets.token_hex()) as session:
        session.run(SETUP)
        for code, n in steps:
            session.run(code.format(n=n), inputs={"given": n}, files={"given": str(n)})
            made = len(ledger)
            with there.session(id=session.fork(secrets.token_hex()).id) as rebuilt:
                expected, result = session.run(STATE), rebuilt.run(STATE)
            assert expected.success
            assert (result.value, result.text, len(ledger)) == (expected.value, expected.text, made)
