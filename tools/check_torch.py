"""Run the PyTorch example of docs/rows.md many times, against its plan's promise: `python -m tools.check_torch`."""

import re
from pathlib import Path

import numpy as np
import torch

if __name__ == "__main__":
    page = (Path(__file__).parents[1] / "docs/rows.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    loop, errors = re.search(r"```py\n(.*?)```", page, re.S)[1], []
    for seed in range(200):
        torch.manual_seed(seed)
        exec(loop, names)
        errors.append(names["problem"].measure(names["theta"].detach().numpy(), None)["sq_error"])
    print(
        f"PyTorch {torch.__version__}: the mean error is {np.mean(errors) / names['plan'].sq_error:.2f} of the promise"
    )
