"""Measure plans for linear heads against PyTorch and its usual tuners: `python -m tools.compare_training`.

Everything runs on one core, and times are the process's own. The rivals take some minutes, so `--rivals FILE` stores
their results, and reads them back the next time. `--least-squares` times plans for a million samples instead.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from itercast import SGD, Adam, DataProblem, ProxLinear
from itercast.simulate import simulate
from itercast.tune import tune


def timed(call):
    began = time.process_time()
    result = call()
    return result, time.process_time() - began


def plan_for(head):
    problem = DataProblem(head.X, head.y, loss=head.job.loss, validation=(head.X_valid, head.y_valid))
    return tune(problem, m=head.job.m, epochs=head.job.epochs, method=Adam, weight_decay="auto")


def row_for(head, results):
    """Plan, run the plan in PyTorch on fresh seeds, and set that beside the rivals' results."""
    from tools import rivals

    def follow_plan(parameters):
        optimizer = plan.optimizer(parameters)
        return optimizer, plan.scheduler(optimizer)

    plan, seconds = timed(lambda: plan_for(head))
    ours = np.array([rivals.train(head, follow_plan, seed) for seed in rivals.FRESH_SEEDS])
    optuna = results["Optuna"]
    theirs = np.array(optuna["losses"])
    error = np.hypot(ours.std(ddof=1), theirs.std(ddof=1)) / np.sqrt(len(ours))
    relative = ours / plan.expected
    row = {
        "expected": f"{plan.expected:.4f}",
        "PyTorch over expected": f"{relative.mean():.3f} ± {relative.std(ddof=1) / np.sqrt(len(ours)):.3f}",
        "plan over Optuna": f"{ours.mean() / theirs.mean():.3f} ± {error / theirs.mean():.3f}",
        "seconds": f"{seconds:.2f}",
        "speed-up": f"{optuna['seconds'] / seconds:.0f}",
        "without loader": f"{optuna['seconds without loader'] / seconds:.0f}",
    }
    return row | {name: f"{np.mean(each['losses']):.4f} ({each['seconds']:.2f} s)" for name, each in results.items()}


def compare_heads(names, stored):
    import torch

    from tools import heads, rivals

    torch.set_num_threads(1)
    results = json.loads(stored.read_text()) if stored and stored.exists() else {}
    small = heads.head("breast cancer")
    plan_for(small)  # Neither side is timed while it compiles or loads.
    rivals.prodigy(small)
    for name in names or heads.JOBS:
        head = heads.head(name)
        if name not in results:
            results[name] = {rival: run(head) for rival, run in rivals.RIVALS.items()}
        if stored:
            stored.write_text(json.dumps(results))
        yield {"table": name} | row_for(head, results[name])


def large_tables():
    rng = np.random.default_rng(0)
    for rows, columns in (300, 5), (10**6, 50), (5000, 1000):
        X = rng.normal(size=(rows, columns))
        yield f"{rows:,} × {columns:,}", X, X @ rng.normal(size=columns) + rng.normal(size=rows)
    levels = rng.integers(900, size=20_000)
    frame = pd.DataFrame({"town": [f"town {level}" for level in levels], "size": rng.normal(size=20_000)})
    yield "20,000 rows, 900 levels", frame, rng.normal(size=900)[levels] + rng.normal(size=20_000)


def time_least_squares(requests):
    """Time each plan from the user's rows, beside `plan.run` on them and beside that run's steps alone."""
    for number, (name, X, y) in enumerate(large_tables()):
        for label, request in requests.items():
            problem, preparing = timed(lambda: DataProblem(X, y, intercept=True, standardise=True))  # noqa: B023
            plan, planning = timed(lambda: tune(problem, samples=10**6, **request))  # noqa: B023
            _, running = timed(lambda: plan.run(X, y, rng=0))  # noqa: B023
            runs, stepping = timed(lambda: simulate(*plan, trials=4, rng=0, keep=[plan.steps]))  # noqa: B023
            if number == 0:  # The first table is there to compile everything.
                continue
            yield {
                "table": name,
                "request": label,
                "preparing": f"{preparing:.2f} s",
                "planning": f"{planning:.2f} s",
                "plan.run": f"{running:.2f} s",
                "its steps": f"{stepping / 4:.2f} s",
                "4 runs over promise": f"{float(runs.sq_error.mean()) / plan.expected:.2f}",
            }


REQUESTS = {
    "SGD, m = 16": {"method": SGD, "m": 16},
    "prox-linear, m = 16": {"method": ProxLinear, "m": 16},
    "SGD, any m": {"method": SGD},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="tables, or with --least-squares requests")
    parser.add_argument("--rivals", type=Path)
    parser.add_argument("--least-squares", action="store_true")
    arguments = parser.parse_args()
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # itercast counts its cores with joblib.
    with threadpool_limits(1):
        if arguments.least_squares:
            rows = time_least_squares({name: REQUESTS[name] for name in arguments.names or REQUESTS})
        else:
            rows = compare_heads(arguments.names, arguments.rivals)
        for number, row in enumerate(rows):
            for line in ([row, ["---"] * len(row)] if number == 0 else []) + [row.values()]:
                print(f"| {' | '.join(line)} |", flush=True)
