"""Timing contenders side by side. They take turns, so that the machine's noise falls on all alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

Contender = Callable[[], object]
_SETTLE_SECONDS = 0.05  # Lets one contender's background work end before the next one's turn.


@dataclass
class Figure:
    """Milliseconds, unless `unit` says otherwise."""

    samples: list[float]
    unit: str = "ms"

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def best(self) -> float:
        return min(self.samples)

    @property
    def p99(self) -> float:
        return sorted(self.samples)[int(0.99 * len(self.samples))]


Figures = dict[str, Figure]
verdicts: list[str] = []


def latency(
    contenders: Mapping[str, Contender], expected: object, *, rounds: int, turn: int = 1, pause: float = 0, per: int = 1
) -> Figures:
    """The time of one call, divided by `per`. Each turn is `turn` calls, with `pause` seconds before each."""
    figures = {name: Figure([]) for name in contenders}
    for warming_up in [True] + [False] * rounds:
        for name, contender in contenders.items():
            time.sleep(_SETTLE_SECONDS)
            for _ in range(turn):
                time.sleep(pause)
                began = time.perf_counter()
                answer = contender()
                elapsed = time.perf_counter() - began
                _check(name, answer, expected)
                if not warming_up:
                    figures[name].samples.append(1000 * elapsed / per)
    return figures


def throughput(
    contenders: Mapping[str, Contender], expected: object, *, rounds: int, runs: int, threads: int
) -> Figures:
    """The time of a batch, divided by its runs."""
    with ThreadPoolExecutor(threads) as pool:

        def batch_of(contender: Contender) -> Contender:
            def share(_: int) -> list[object]:
                return [contender() for _ in range(runs // threads)]

            return lambda: [answer for answers in pool.map(share, range(threads)) for answer in answers]

        batches = {name: batch_of(contender) for name, contender in contenders.items()}
        return latency(batches, [expected] * runs, rounds=rounds, per=runs)


def _check(name: str, answer: object, expected: object) -> None:
    if answer != expected:
        raise SystemExit(f"{name} gave a wrong answer: {answer!r:.300}")


def show(title: str, figures: Figures) -> None:
    """Rows of the manual's table. Ratios are to the first row."""
    first = next(iter(figures.values())).median
    for name, figure in figures.items():
        times = (f"{_digits(value)} {figure.unit}" for value in (figure.best, figure.median, figure.p99))
        print(f"| {' | '.join([title, name, *times, _digits(figure.median / first)])} |", flush=True)
        title = ""


def judge(work: str, value: float, unit: str, *, at_most: float = float("inf"), at_least: float = 0) -> None:
    """Note a target, for the table at the end."""
    bound = f"At least {at_least:g}" if at_least else f"At most {at_most:g}"
    verdict = "met" if at_least <= value <= at_most else "**missed**"
    verdicts.append(f"| {work} | {bound} {unit} | {_digits(value)} | {verdict} |")


def ratio(figures: Figures, above: str, below: str) -> float:
    return figures[above].median / figures[below].median


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
