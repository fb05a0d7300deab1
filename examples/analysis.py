"""A three-step session: read a user's CSV, add rows from a host tool, and hand back a chart.

    python examples/analysis.py [RUNS.csv]

It needs pandas and matplotlib in the executor, and writes top_runs.csv and chart.png to ./analysis.
"""

import sys
from pathlib import Path

from codemode import Codemode, ComponentRegistry

STEPS = [
    """
import pandas as pd
runs = pd.concat([pd.read_csv("runs.csv"), pd.DataFrame(tools.latest_runs())], ignore_index=True)
print(len(runs), "runs of", runs.model_name.nunique(), "models")
""",
    """
top = runs.sort_values(["model_name", "val_accuracy"], ascending=[True, False]).groupby("model_name").head(3)
top.to_csv("top_runs.csv", index=False)
print(top.to_string(index=False))
""",
    """
import matplotlib.pyplot as plt
figure, axes = plt.subplots(figsize=(7, 4))
for model, rows in top.groupby("model_name"):
    axes.bar_label(axes.barh(rows.run_id.astype(str), rows.val_accuracy, label=model), fmt="%.3f", padding=3)
axes.set(title="Top three runs of each model", xlabel="Validation accuracy", xlim=(0, 1.05))
axes.invert_yaxis()
axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
plt.show()
""",
]

registry = ComponentRegistry()


@registry.register
def latest_runs() -> list[dict]:
    """The runs that the experiment tracker has finished since the CSV was exported."""
    return [
        {"run_id": "r16", "model_name": "vit", "val_loss": 0.219, "val_accuracy": 0.941, "epochs": 60},
        {"run_id": "r17", "model_name": "mlp", "val_loss": 0.702, "val_accuracy": 0.755, "epochs": 15},
    ]


def main() -> None:
    csv = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("runs.csv")
    files = {"runs.csv": csv}
    with Codemode.from_env(registry=registry) as client, client.session() as session:
        for step in STEPS:
            result = session.run(step, files=files, on_output=lambda stream, text: print(text, end=""))
            if not result.success:
                raise SystemExit(result.text)
            result.save_files("analysis")
            files = {}
    Path("analysis/chart.png").write_bytes(result.images[0])
    print("Wrote analysis/top_runs.csv and analysis/chart.png")


if __name__ == "__main__":
    main()
