"""What the agents of every framework are set to do."""

PNG = b"\x89PNG"
PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
PAYMENTS = """
tools.note('before')
print('asking')
first = [str(outcome) for outcome in tools.pay.map([{'to': 'ann'}, {'to': 'bob'}], return_exceptions=True)]
result = [*first, tools.pay(first[0])]
"""
PAYMENTS_IN_TURN = "for name in ['ann', 'bob', 'cy']: print(tools.pay(name))"


def readings(sensor: str) -> list[float]:
    """The readings of a sensor.

    Args:
        sensor: Its name.
    """
    return {"roof": [2.0, 4.0, 9.0]}[sensor]
