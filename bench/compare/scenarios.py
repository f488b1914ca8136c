"""The settings that are compared, and the target of each."""

from dataclasses import dataclass

KIB = 1 << 10
MIB = 1 << 20
SIZES = [8, KIB, 64 * KIB, MIB, 16 * MIB, 128 * MIB]
MEMORY_LIMIT = 32 * MIB

REDUCING = ("allreduce", "reduce", "reduce_scatter", "reduce_scatterv", "scan", "exscan")
_SPREADING = ("broadcast", "allgather", "allgatherv", "alltoall", "alltoallv")
COPYING = (*_SPREADING, "gather", "gatherv", "scatter", "scatterv", "sendrecv", "barrier")
COLLECTIVES = REDUCING + COPYING
CANONICAL = REDUCING[:4]  # reproducible mode defines their bits
REPRODUCIBLE_LIMIT = 1.05  # of the default's time

ORDINARY = "allfold"
SHARED = "allfold, allfold_alloc"
REPRODUCIBLE = "allfold, reproducible"
BARE = "bare loop"
# The ways of contender_bare.c, in its order. The floor at a size is the fastest of them.
BARE_WAYS = (BARE, f"{BARE}, swept", f"{BARE}, streamed")
FLOOR_SHARE, FLOOR_FROM_BYTES = 0.9, MIB  # of its speed, for allfold_alloc buffers
FLOOR_GAP_NS = 50  # at the smallest size


def sizes_of(collective: str, asked: list[int] | None = None) -> list[int]:
    if collective == "barrier":
        return [0]
    return asked or (SIZES if collective == "allreduce" else SIZES[:-1])


@dataclass(frozen=True)
class Target:
    contender: str
    mean: float = 0  # the least geometric mean of the ratios
    least: float = 0  # the least ratio at any size
    from_bytes: int = 0
    to_bytes: int = SIZES[-1]
    collectives: tuple[str, ...] = ("allreduce",)


@dataclass(frozen=True)
class Scenario:
    title: str
    ranks: int
    cores: int  # 0: as many as there are, up to one a rank
    targets: tuple[Target, ...] = ()
    tcp: bool = False
    memory: bool = False
    near_floor: bool = False  # all-reduce is held to the bare loop
    collectives: tuple[str, ...] = ("allreduce",)


_MANY_CORES = (Target(ORDINARY, mean=3), Target(SHARED, mean=5.5, from_bytes=64 * KIB))
_NEVER_BEHIND = (Target(ORDINARY, least=1),)
_EVERY_COLLECTIVE = (
    Target(ORDINARY, mean=2, least=0.9, to_bytes=16 * MIB, collectives=REDUCING),
    Target(ORDINARY, mean=1.3, least=0.9, to_bytes=16 * MIB, collectives=COPYING),
)

SCENARIOS = {
    "2": Scenario(
        "2 ranks",
        ranks=2,
        cores=2,
        near_floor=True,
        targets=(
            Target(ORDINARY, mean=2.5, least=1),
            Target(SHARED, mean=3, from_bytes=64 * KIB),
            *_EVERY_COLLECTIVE,
        ),
        collectives=COLLECTIVES,
    ),
    "8": Scenario("8 ranks", ranks=8, cores=8, near_floor=True, targets=_MANY_CORES),
    "16": Scenario(
        "16 ranks",
        ranks=16,
        cores=16,
        near_floor=True,
        targets=_MANY_CORES + _EVERY_COLLECTIVE,
        collectives=COLLECTIVES,
    ),
    "crowded": Scenario("8 ranks on 2 cores", ranks=8, cores=2, targets=_NEVER_BEHIND),
    "tcp": Scenario(
        "2 ranks over TCP loopback",
        ranks=2,
        cores=2,
        targets=(Target(ORDINARY, mean=1.3, least=1),),
        tcp=True,
    ),
    "memory": Scenario("Memory a rank at 8 ranks", ranks=8, cores=0, memory=True),
}
