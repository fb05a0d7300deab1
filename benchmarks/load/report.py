"""Printing figures beside their targets."""

missed: list[str] = []


def show(text: str) -> None:
    print(f"         {text}", flush=True)


def judge(text: str, is_met: object) -> None:
    print(f"  {'met   ' if is_met else 'MISSED'} {text}", flush=True)
    if not is_met:
        missed.append(text)
