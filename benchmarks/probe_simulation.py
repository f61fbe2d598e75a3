"""Run the probe's search for the real window on simulated models whose curves are known.

    python -m benchmarks.probe_simulation [RUNS]

Each row is RUNS runs (200 by default) with true windows from 2K to 32K. "Error" is the factor
that holds 90% of estimates; a run that gives none counts as a miss, and as not covered unless
its "at least" is true. The fixed grid spends the same tokens evenly over every doubling.

A prompt has four questions whose answers have a correlation of 0.2, or of 1 where "all or nothing".
The baseline is accuracy on short input. Each doubling of the input multiplies the odds of losing an
answer by e to the power of the slope. Budgets are multiples of the true window.
"""

import sys

from tests.support.probe.simulated_models import CLIFF, COVERAGE, TARGETS, Model, simulate

MODELS = [
    Model(1.5, 0.98),
    Model(1.5, 0.88),
    Model(3, 0.98),
    Model(3, 0.88),
    Model(CLIFF, 0.98),
    Model(CLIFF, 0.88),
    Model(1.5, 0.88, correlation=1),
    Model(3, 0.98, floor=0.5),
    Model(0.7, 0.98),
]


def main(runs):
    print("| Model | Budget | Spent | Error | Coverage | Fixed grid's error | Target |")
    print("|---|---|---|---|---|---|---|")
    for model in MODELS:
        name = "cliff" if model.slope == CLIFF else f"slope {model.slope}"
        name += f", baseline {model.baseline:.0%}"
        name += ", all or nothing" * (model.correlation == 1)
        name += f", levels off at {model.floor:.0%}" * bool(model.floor)
        for multiple, allowed in TARGETS.items():
            found = simulate(model, multiple, runs)
            met = found.error <= allowed and found.coverage >= COVERAGE
            target = "none" if model.slope < 1.5 else "met" if met else "missed"
            print(
                f"| {name} | {multiple}× | {found.spent:.0f}× | {found.error:.2f} "
                f"| {found.coverage:.0%} | {found.grid_error:.2f} | {target} |",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
