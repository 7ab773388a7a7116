"""Open MPI, MPICH and Intel MPI, which `./dev bench` puts in build/mpi."""

import os
from pathlib import Path
from typing import NamedTuple

from bench.common import PROGRAMS, ROOT, output_of

PREFIXES = ROOT / "build" / "mpi"


class Mpi(NamedTuple):
    name: str
    package: str
    header_from: str
    settings: dict[str, str]
    over_tcp: dict[str, str]

    @property
    def prefix(self) -> Path:
        return PREFIXES / self.package

    def title(self) -> str:
        record = next((self.prefix / "conda-meta").glob(f"{self.package}-*.json"))
        return f"{self.name} {record.name.split('-')[1]}"

    def command(self, tcp: bool) -> list[object]:
        """Builds mpi_allreduce.cc, and returns what runs it on 2 ranks."""
        program, libraries = PROGRAMS / f"allreduce_{self.package}", self.prefix / "lib"
        headers = PREFIXES / self.header_from / "include"
        flags = ["-std=c++20", "-O2", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", "-I", headers]
        linking = [libraries / "libmpi.so", f"-Wl,-rpath,{libraries}"]
        ours = ROOT / "build" / "lib"
        flags += ["-I", ROOT / "include"]
        linking += [ours / "libsamesum.so", f"-Wl,-rpath,{ours}"]
        output_of(["c++", *flags, ROOT / "bench" / "mpi_allreduce.cc", "-o", program, *linking])
        settings = self.settings | (self.over_tcp if tcp else {})
        settings["PATH"] = f"{self.prefix / 'bin'}:{os.environ['PATH']}"
        words = [f"{name}={value}" for name, value in settings.items()]
        return ["env", *words, "mpiexec", "-n", 2, program, "tcp" if tcp else "shm"]


INTEL = PREFIXES / "impi_rt"
PEERS = [
    Mpi(
        "Open MPI",
        "openmpi",
        header_from="openmpi",
        settings={"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"},
        over_tcp={
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "tcp,self",
            "OMPI_MCA_btl_tcp_if_include": "lo",
        },
    ),
    Mpi(
        "MPICH",
        "mpich",
        header_from="mpich",
        settings={"HYDRA_BINDING": "core"},
        over_tcp={
            "MPIR_CVAR_NOLOCAL": "1",
            "UCX_TLS": "tcp,self",
            "UCX_NET_DEVICES": "lo",
            "FI_PROVIDER": "tcp",
            "FI_TCP_IFACE": "lo",
        },
    ),
    # Its package has no header, but it has MPICH's binary interface.
    Mpi(
        "Intel MPI",
        "impi_rt",
        header_from="mpich",
        settings={
            "I_MPI_ROOT": str(INTEL),
            "I_MPI_FABRICS": "shm",
            "LD_LIBRARY_PATH": str(INTEL / "lib"),
            "FI_PROVIDER_PATH": str(INTEL / "lib"),
        },
        over_tcp={
            "I_MPI_FABRICS": "ofi",
            "I_MPI_COLL_INTRANODE": "pt2pt",  # Or small sums would still go through shared memory.
            "FI_PROVIDER": "tcp",
            "FI_TCP_IFACE": "lo",
        },
    ),
]
