# The builds of ./dev, and its demo.
# shellcheck shell=bash disable=SC2154 # ./dev sets root, jobs and caller

# build DIRECTORY [CMAKE OPTION...]: on standard error, which leaves standard output to the results.
# It builds everything, unless the caller has a list of `targets`. The caller may have a `launcher`.
build() {
    local directory=$1
    shift
    cmake -S . -B "$directory" -G Ninja --log-level=WARNING \
        -DALLFOLD_CUDA_ARCHITECTURES="${GPU_CODE-90}" "$@" >/dev/null || return
    "${launcher[@]}" cmake --build "$directory" -j "$jobs" --target "${targets[@]:-all}" >&2
}

command_demo() {
    need_build_tools
    build "$root/release"
    local cores
    cores=$(nproc)
    "$root/release/bin/allfold" bench -n $((cores >= 4 ? 4 : 2)) --sizes 8,1K,64K,1M,16M "$@"
}

# build_tests DIRECTORY [CMAKE OPTION...]
build_tests() {
    need_build_tools
    need_python "$root/python"
    # With the usual linker, the many test programs take much of the build's time.
    has mold || apt_install mold || true
    local launcher=()
    ! has mold || launcher=(mold -run)
    build "$@" -DALLFOLD_TESTS=ON -DALLFOLD_TEST_PYTHON="$python"
}
