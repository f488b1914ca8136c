"""An ordinary mpi4py program. Non-blocking collectives are the MPI's own, and say what is right."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
mine = np.random.default_rng(rank).integers(-9, 9, 6 * size).astype(float)
counts = [peer + 1 for peer in range(size)]


def compare(name, send, describe=lambda output: output, **options):
    got, expected = np.zeros(6 * size * size), np.zeros(6 * size * size)
    getattr(world, name)(send, describe(got), **options)
    getattr(world, "I" + name.lower())(send, describe(expected), **options).Wait()
    np.testing.assert_array_equal(got, expected, name)
    assert got.any() or rank != 1, name


for name in ("Allreduce", "Scan", "Exscan"):
    compare(name, mine, lambda output: output[: mine.size])
compare("Reduce", mine, lambda output: output[: mine.size], op=MPI.MAX, root=1)
compare("Reduce_scatter_block", mine, lambda output: output[:6])
compare("Allgather", mine)
compare("Gather", mine, root=1)
compare("Scatter", mine, lambda output: output[:6], root=0)
compare("Alltoall", mine, lambda output: output[: mine.size])
compare("Allgatherv", mine[: rank + 1], lambda output: [output, counts])

column = MPI.DOUBLE.Create_vector(size, 1, 6).Commit()
copy = np.arange(6.0 * size) if rank == 0 else np.zeros(size)
world.Bcast([copy, 1, column] if rank == 0 else copy)
assert rank == 0 or list(copy) == list(range(0, 6 * size, 6))

assert world.bcast({"from": rank}, root=1) == {"from": 1}
assert world.allgather("x" * rank) == ["x" * peer for peer in range(size)]
assert world.alltoall([[rank] * peer for peer in range(size)]) == [[p] * rank for p in range(size)]
world.Barrier()

try:
    world.Dup().Allreduce(MPI.IN_PLACE, np.zeros(1 + rank))
except MPI.Exception as error:
    print("caught", error)
