"""Plan a network's schedule from three short runs, train with the plan, and check the run against its prediction.

Run `python -m examples.tune_from_logs` in a clone. It needs PyTorch, and writes its logs and a page to `tuned/`.
The network predicts the next byte of Python's own standard library, so nothing is downloaded.
"""

import sysconfig
from functools import cache
from pathlib import Path

import pandas as pd
import torch
from torch import nn

from itercast.logs import fit_logs, read_logs
from itercast.reports import write_report
from itercast.schedules import cosine, linear, warmup_stable_decay
from itercast.tune import tune

STEPS = 4000
WEIGHT_DECAY = 0.1
SHORT_RUNS = {
    "wsd": warmup_stable_decay(0.003, warmup=50),
    "cosine": cosine(0.01, warmup=50),
    "linear": linear(0.03, warmup=50),
}
CONTEXT = 8


@cache
def text():
    """Return the bytes to train on and the bytes to validate on, which come from different files."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    training = [file for i, file in enumerate(files) if i % 10]
    parts = (b"".join(file.read_bytes() for file in part) for part in (training, files[::10]))
    return [torch.frombuffer(bytearray(part), dtype=torch.uint8).long().clamp(max=127) for part in parts]


class NextByte(nn.Module):
    """A network of 37,000 weights that predicts a byte from the eight before it."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Embedding(128, 12), nn.Flatten(), nn.Linear(CONTEXT * 12, 160), nn.LayerNorm(160), nn.ReLU(),
            nn.Linear(160, 128),
        )  # fmt: skip

    def optimizer(self):
        return torch.optim.AdamW(self.parameters(), weight_decay=WEIGHT_DECAY, fused=True)

    def batch(self, size, generator=None, validation=False):
        source = text()[validation]
        starts = torch.randint(len(source) - CONTEXT, (size, 1), generator=generator)
        windows = source[starts + torch.arange(CONTEXT + 1)]
        return windows[:, :-1], windows[:, -1]

    def loss(self, inputs, targets):
        return nn.functional.cross_entropy(self.layers(inputs), targets)


def train(network, optimizer, scheduler, steps):
    """Train the network, and return a log with the learning rate and the validation loss at 40 of its steps."""
    validation = network.batch(4096, torch.Generator().manual_seed(0), validation=True)
    rows = []
    for step in range(steps + 1):
        if step % (steps // 40) == 0:
            with torch.no_grad():
                loss = network.loss(*validation).item()
            rows.append({"step": step, "lr": scheduler.get_last_lr()[0], "val_loss": loss})
        if step < steps:
            optimizer.zero_grad()
            network.loss(*network.batch(64)).backward()
            optimizer.step()
            scheduler.step()
    return pd.DataFrame(rows)


def train_with_rates(network, rates):
    """Train with one learning rate for each step."""
    optimizer = network.optimizer()
    factors = [*(rates / optimizer.defaults["lr"]).tolist(), 0.0]
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factors.__getitem__)
    return train(network, optimizer, scheduler, len(rates))


def main():
    torch.set_num_threads(1)  # So small a network is slower on more.
    folder = Path("tuned")
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    for seed, (name, schedule) in enumerate(SHORT_RUNS.items()):
        print(f"Training for {STEPS // 4:,} steps with {schedule}")
        torch.manual_seed(seed)
        log = train_with_rates(NextByte(), schedule.rates(STEPS // 4))
        log.to_csv(folder / "logs" / f"{name}.csv", index=False, float_format="%.5g")

    model = fit_logs(read_logs(folder / "logs"), weight_decay=WEIGHT_DECAY)
    plan = tune(model, steps=STEPS)
    print(f"\n{plan}\n")

    network = NextByte()
    optimizer = network.optimizer()
    log = train(network, optimizer, plan.scheduler(optimizer), plan.steps)
    log.to_csv(folder / "planned.csv", index=False, float_format="%.5g")
    verdict = model.check({"planned": log})
    print(verdict)
    print("\nReport:", write_report([plan, verdict, model, model.left_out], folder, title="A plan from training logs"))


if __name__ == "__main__":
    main()
