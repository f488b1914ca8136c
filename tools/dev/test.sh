# The commands of ./dev that test.
# shellcheck shell=bash disable=SC2154 # ./dev sets root, jobs and caller

run_tests() {
    need_test_tools
    local directory=$root/test${SANITIZE:+-${SANITIZE//,/-}} wrapper=()
    # No test of the MPI layer runs under a sanitizer.
    build_tests "$directory" -DALLFOLD_SANITIZE="${SANITIZE:-}" -DALLFOLD_CUDA="${KERNELS:-AUTO}" \
        -DALLFOLD_TESTS_LEFT_OUT="${LEAVE_OUT:-}" ${SANITIZE:+-DALLFOLD_MPICC=}
    # Older sanitizer runtimes crash where the kernel spreads mappings widely.
    if [[ -n ${SANITIZE:-} ]] && setarch -R true 2>/dev/null; then
        wrapper=(setarch -R)
    fi
    # TSan would keep every process of every test for a second at its exit.
    export TSAN_OPTIONS=atexit_sleep_ms=0:${TSAN_OPTIONS:-}
    local slots=$((3 * (jobs + 1) + 2)) # see cmake/schedule.cmake
    local options=(--verbose -j "$slots" ${LEAVE_OUT:+-E "^($LEAVE_OUT)\$"})
    (cd "$directory" && exec "${wrapper[@]}" ctest "${options[@]}" "$@" 2>&1) | python3 .ci/tally.py
}

command_test() {
    run_tests -LE heavy "$@"
}

need_layers() {
    need_build_tools
    need_layer_tools "$root/python"
    need_layer_packages "$root/python"
}

command_layers() {
    [[ -z ${SANITIZE:-} ]] || die "these tests do not run under sanitizers"
    need_layers
    run_tests -L heavy "$@"
}

command_fuzz() {
    need_build_tools
    need_fuzzer
    CC=clang cmake -S . -B "$root/fuzz" -G Ninja --log-level=WARNING -DALLFOLD_CUDA=OFF \
        -DALLFOLD_FUZZ=ON >/dev/null
    cmake --build "$root/fuzz" -j "$jobs" --target fuzz >&2
    tests/fuzz/run.sh "$root/fuzz" "$@"
}

command_verbs() {
    # shellcheck source=tests/rdma/guest.sh
    source tests/rdma/guest.sh
    local targets=(test_rdma test_rdma_faults test_rdma_memory)
    need_build_tools
    need_guest "$root/guest"
    build "$root/verbs" -DALLFOLD_TESTS=ON -DALLFOLD_CUDA=OFF
    run_in_guest "$root/guest" bash tests/rdma/verbs.sh "${targets[@]/#/$root/verbs/bin/}" -- "$@"
}

command_model() {
    need_build_tools
    need_commands python3 spin
    PYTHONPATH=tests/cli python3 -B tests/model/test_model.py "$@"
}

command_soak() {
    local targets=(soak_rank allfold_cli)
    need_build_tools
    need_cluster_tools
    build "$root/soak" -DALLFOLD_TESTS=ON -DALLFOLD_CUDA=OFF
    python3 -B tests/soak/main.py --build "$root/soak" "$@"
}

command_cluster() {
    need_cluster_tools
    local tool=$PWD/tools/cluster
    cd "$caller" || exit
    exec python3 -B "$tool" "$@"
}
