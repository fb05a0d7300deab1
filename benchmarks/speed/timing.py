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
    def p99(self) -> float:
        return sorted(self.samples)[int(0.99 * len(self.samples))]


Figures = dict[str, Figure]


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
    """Ratios are to the first row."""
    first = next(iter(figures.values())).median
    print(f"\n{title:<58}{'median':>12}{'p99':>12}{'ratio':>9}")
    for name, figure in figures.items():
        median, p99 = (f"{_digits(value)} {figure.unit}" for value in (figure.median, figure.p99))
        print(f"  {name:<56}{median:>12}{p99:>12}{figure.median / first:>9.2f}", flush=True)


def judge(target: str, value: float, *, at_most: float = float("inf"), at_least: float = 0) -> None:
    bound = f"at least {at_least:g}" if at_least else f"at most {at_most:g}"
    print(f"  {'met   ' if at_least <= value <= at_most else 'MISSED'} {target}: {value:.2f}, {bound}", flush=True)


def ratio(figures: Figures, above: str, below: str) -> float:
    return figures[above].median / figures[below].median


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
