"""./dev compare: collectives on one host, against MPI libraries and the bare loop."""
