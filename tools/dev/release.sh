# ./dev release-check: tries the builds and the packages as strangers will meet them.
# shellcheck shell=bash disable=SC2034,SC2154 # it shares variables with ./dev and build.sh

# ---- On this machine ----

check_abi() {
    command_abi exact
}

check_compilers() {
    local compiler targets=(allfold_cli)
    need_commands clang
    for compiler in gcc clang; do
        CC=$compiler build "$work/$compiler" -DALLFOLD_WERROR=ON -DALLFOLD_CUDA=OFF
        "$work/$compiler/bin/allfold" bench all -n 2 --sizes 8,1M | tail -n 1
    done
}

# build_without COMPILER C++COMPILER [CMAKE OPTION...]: everything, the tests too, unoptimised.
build_without() {
    local directory=$work/optional-$1
    echo "release-check: $1 ${*:3}"
    CC=$1 CXX=$2 build_tests "$directory" -DALLFOLD_WERROR=ON \
        -DCMAKE_C_FLAGS_RELEASE="-O0 -DREDUCE_SHARE_LOOPS" -DCMAKE_CXX_FLAGS_RELEASE=-O0 \
        -U ALLFOLD_NVCC -U ALLFOLD_MPICC -U 'LIBFABRIC_*' -U '*URING' -U 'NCCL_*' -U '*PMIX*' \
        -U PKG_CONFIG_EXECUTABLE -U 'CMAKE_DISABLE_FIND_*' "${@:3}"
    "$directory/bin/allfold" bench -n 2 --sizes 8,1M | tail -n 1
}

# Each row hides one dependency from CMake. The minimal roots truly lack them all.
check_optional() {
    local row rows=(
        -DALLFOLD_NVCC=OFF
        -DLIBFABRIC_INCLUDE_DIR=OFF
        "-DALLFOLD_FOUND_LIBURING=OFF -DSTRICT_URING=OFF"
        -DALLFOLD_MPICC=mpicc.openmpi
        -DALLFOLD_MPICC=mpicc.mpich
        -DALLFOLD_MPICC=
        -DPKG_CONFIG_EXECUTABLE=OFF # and with it, PMIx
        -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON
        -DNCCL_HEADER_DIR=OFF
    )
    need_test_tools
    need_layer_tools "$root/python"
    need_commands clang
    build_without gcc g++
    # shellcheck disable=SC2068,SC2086 # a row may have several options
    {
        for row in "${rows[@]}"; do
            build_without gcc g++ $row
        done
        build_without gcc g++ ${rows[@]}
    }
    build_without clang clang++ -DALLFOLD_NVCC=OFF
}

# ---- In minimal roots ----

# Makes the root in which `as` runs commands. The source archive is unpacked in the user's home.
fresh_root() {
    if [[ ! -e $work/minimal ]]; then
        rm -rf "$work/unfinished"
        make_minimal_root "$work/unfinished"
        mv "$work/unfinished" "$work/minimal"
    fi
    rm -rf "$work/root"
    cp -a "$work/minimal" "$work/root"
    local archive
    archive=$(./dev package source)
    as "$1" tar -xz --strip-components=1 <"$archive"
}

as() {
    in_root "$work/root" "$@"
}

add_to_root() {
    as root apt-get update -qq
    as root env DEBIAN_FRONTEND=noninteractive DEBCONF_NOWARNINGS=yes \
        apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# says PATTERN COMMAND... and fails_with PATTERN COMMAND...
says() {
    "${@:2}" 2>&1 | tee "$work/said" || die "this failed: ${*:2}"
    grep -qE "$1" "$work/said" || die "\"$1\" is not in the output of: ${*:2}"
}

fails_with() {
    ! "${@:2}" &>"$work/said" || die "this should have failed: ${*:2}"
    grep -E "$1" "$work/said" || die "\"$1\" is not in the output of: ${*:2}"
}

# examples_work PREFIX: a CMake project finds the package there, and runs an all-reduce.
examples_work() {
    as root cmake -S examples -B /tmp/examples -G Ninja -DCMAKE_PREFIX_PATH="$1" >/dev/null
    as root cmake --build /tmp/examples >/dev/null
    says "2 ranks" as root "$1/bin/allfold" run -n 2 /tmp/examples/allreduce
}

check_as_user() {
    fresh_root newcomer
    fails_with "apt-get install gcc .*libhwloc-dev" as newcomer ./dev demo
    fails_with "apt-get install python3 g\+\+ gcc " as newcomer ./dev test
    add_to_root sudo
    echo "newcomer ALL=(ALL) NOPASSWD: ALL" >"$work/root/etc/sudoers.d/newcomer"
    says "installing gcc .* with sudo" as newcomer ./dev demo
    says "installing numpy" as newcomer env LEAVE_OUT="${LEAVE_OUT:-}" ./dev test
}

# Only the set-up differs from the above, so one test and unoptimised packages show it.
check_as_root() {
    local quickly="-DCMAKE_C_FLAGS_RELEASE=-O0 -DREDUCE_SHARE_LOOPS"
    fresh_root root
    says "installing gcc " as root ./dev demo
    as root cmake --install build/release --prefix /opt/allfold >/dev/null
    examples_work /opt/allfold
    as root ./dev package deb "$quickly"
    as root ./dev package wheel "$quickly"
    as root env LEAVE_OUT='[^i].*|i[^n].*|in[^s].*' ./dev test
}

check_deb() {
    local package
    need_commands lintian
    package=$(./dev package deb)
    lintian --allow-root --fail-on error,warning "$package"
    fresh_root root
    cp "$package" "$work/root/tmp/allfold.deb"
    add_to_root /tmp/allfold.deb
    as root sh -c '! command -v cc && ! command -v python3' || die "the package brings too much"
    says liballfold.so.0 as root sh -c 'ldconfig -p | grep allfold'
    says "All results are right" as newcomer allfold bench -n 2 --sizes 8,1M
    says "/lib/allfold/nccl/libnccl" as newcomer allfold run --nccl -- printenv LD_PRELOAD
    add_to_root gcc libc6-dev cmake ninja-build pkg-config
    examples_work /usr
    # shellcheck disable=SC2016
    as root sh -c 'cc examples/allreduce.c -o /tmp/program $(pkg-config --cflags --libs allfold)'
    says "2 ranks" as newcomer allfold run -n 2 /tmp/program
    as root apt-get purge -y -qq allfold >/dev/null
    [[ -z $(find "$work/root/usr" -name '*allfold*') ]] || die "the package leaves files behind"
}

check_wheel() {
    local package bin=/home/newcomer/venv/bin
    package=$(./dev package wheel)
    fresh_root root
    cp "$package" "$work/root/tmp"
    add_to_root python3-venv
    as newcomer python3 -m venv venv
    as newcomer $bin/pip install --quiet --no-index "/tmp/${package##*/}"
    fails_with "install libhwloc15" as newcomer $bin/python -c "import allfold"
    add_to_root libhwloc15
    says "^bytearray\(b'4'\)" as newcomer $bin/allfold run -n 2 -- $bin/python -c \
        "import allfold; x = bytearray([26]); print(allfold.Comm().allreduce(x, x))"
}

command_release_check() {
    local check work=$root/release-check
    (($# > 0)) || set -- abi compilers optional as_root as_user deb wheel
    set -- "${@,,}"
    for check in "$@"; do
        declare -F "check_$check" >/dev/null || die "there is no check \"$check\""
    done
    need_checkout
    need_build_tools
    mkdir -p "$work"
    for check in "$@"; do
        echo "release-check: ${check//_/ }"
        "check_$check"
    done
    rm -rf "$work/root"
    echo "release-check: passed $*"
}
