! An ordinary Fortran program. BINDING is the module that it uses.
program sums
    use BINDING
    implicit none
    integer :: rank, ranks, status
    double precision :: total(2)

    call MPI_Init(status)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, status)
    total = [1, rank]
    call MPI_Allreduce(MPI_IN_PLACE, total, 2, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, status)
    if (any(total /= [ranks, ranks * (ranks - 1) / 2])) error stop "the sum is wrong"
    call MPI_Barrier(MPI_COMM_WORLD, status)
    call MPI_Finalize(status)
end program
