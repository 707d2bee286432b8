"""The processes that train one model together. Without `mpiexec` there is one, and MPI is not imported."""

import os
from functools import cache
from typing import Any

import numpy as np

from glassgrad import UserError

SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # set by MPICH and its kin, and by Open MPI


class World:
    """One process, alone. `MpiWorld` does the same for several: each must then make the same calls."""

    rank, size = 0, 1
    local_rank = 0  # among the ranks on this machine
    on_same_cores = 1  # the ranks that may run where this one may, itself included

    def add_up(self, values: np.ndarray) -> None:
        """Replace a contiguous array by its sum over the ranks."""

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, in order of rank."""
        return [value]

    def broadcast(self, value: Any = None) -> Any:
        """Rank 0's value."""
        return value

    def abort_at_exit(self) -> None:
        """End every rank when this process ends, since they would otherwise wait for it for ever."""


class MpiWorld(World):
    """The ranks that `mpiexec` started."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError):
            raise UserError("training on several ranks needs MPI: pip install '.[mpi]'") from None
        self._all, self._in_place = MPI.COMM_WORLD, MPI.IN_PLACE
        self.rank, self.size = self._all.rank, self._all.size
        machine = self._all.Split_type(MPI.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        self.local_rank, self.on_same_cores = machine.rank, machine.allgather(cores).count(cores)

    def add_up(self, values: np.ndarray) -> None:
        self._all.Allreduce(self._in_place, values)

    def gather(self, value: Any) -> list[Any]:
        return self._all.allgather(value)

    def broadcast(self, value: Any = None) -> Any:
        return self._all.bcast(value)

    def abort_at_exit(self) -> None:
        from mpi4py.run import set_abort_status

        set_abort_status(1)


@cache
def world() -> World:
    """This process's ranks."""
    launched = max(int(os.environ.get(name, 1)) for name in SIZE_VARIABLES)
    if launched == 1:
        return World()
    ranks = MpiWorld()
    if ranks.size != launched:  # each would train alone, in silence
        raise UserError("this mpiexec is not of the MPI that mpi4py uses: run the one beside `glassgrad`")
    return ranks
