"""A small seeded transformer, for the benchmark and for tests/training."""

from typing import Any

import torch
from torch import nn
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional

WORDS, HEADS = 64, 4


class Block(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.head_width = width // HEADS
        self.before_attention, self.before_up = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Any) -> Any:
        # A head's query, key and value lie together, so a share of the columns has whole heads.
        heads = self.project(self.before_attention(x)).unflatten(-1, (-1, 3 * self.head_width))
        query, key, value = heads.transpose(1, 2).chunk(3, dim=-1)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.before_up(x))))


def transformer(width: int, depth: int, device: Any) -> Any:
    torch.manual_seed(1)
    layers = [nn.Embedding(WORDS, width), *(Block(width) for _ in range(depth))]
    return nn.Sequential(*layers, nn.LayerNorm(width), nn.Linear(width, WORDS)).to(device)


def blocks(model: Any) -> list[Any]:
    return [layer for layer in model if isinstance(layer, Block)]


def split_tensors(model: Any, mesh: Any, **options: Any) -> Any:
    for block in blocks(model):
        plan: dict[str, Any] = {name: ColwiseParallel() for name in ("project", "up")}
        plan |= {name: RowwiseParallel() for name in ("merge", "down")}
        parallelize_module(block, mesh, plan, **options)
    return model


def batch(seed: int, rows: int, length: int, device: Any) -> tuple[Any, Any]:
    """Words, and what is to be learnt: the successor of each."""
    words = torch.randint(WORDS, (rows, length), generator=torch.Generator().manual_seed(seed))
    return words.to(device), ((words + 1) % WORDS).to(device)


def loss_of(logits: Any, targets: Any) -> Any:
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def optimizer_of(model: Any, rate: float) -> Any:
    """Adam would hide a gradient of the wrong scale, and foreach takes no mix of tensor kinds."""
    return torch.optim.SGD(model.parameters(), lr=rate, momentum=0.5, foreach=False)
