# ./dev package and ./dev abi: the three packages, and the record of what a release promises.
# shellcheck shell=bash disable=SC2034,SC2154 # it shares variables with ./dev and build.sh

version() {
    sed -n 's/^#define ALLFOLD_VERSION_[A-Z]* //p' include/allfold.h | paste -sd .
}

package_source() {
    (($# == 0)) || die "a source archive takes no options"
    need_checkout
    git diff --quiet HEAD || echo "dev: the archive leaves out what is not committed" >&2
    local name
    name=allfold-$(version)
    git archive --prefix="$name/" --output="$made/$name.tar.gz" HEAD
}

# A package goes to other machines, so it gets every transport, and code for all the usual GPUs.
need_package_tools() {
    need_build_tools "$@"
    want_transports
    options=(-DALLFOLD_CUDA="${KERNELS:-AUTO}" -DALLFOLD_CUDA_ARCHITECTURES="${GPU_CODE:-}")
}

package_deb() {
    local options missing=()
    has dpkg-shlibdeps || missing+=(dpkg-dev)
    has help2man || missing+=(help2man)
    has file || missing+=(file)
    need_package_tools "${missing[@]}"
    build "$root/deb" "${options[@]}" -DALLFOLD_DEB=ON -DCMAKE_INSTALL_PREFIX=/usr \
        -DCMAKE_SKIP_INSTALL_RPATH=ON -DALLFOLD_MPICC= "$@"
    rm -f "$root"/deb/*.deb
    (cd "$root/deb" && umask 022 && cpack >&2)
    mv "$root"/deb/*.deb "$made"
}

package_wheel() {
    local options
    need_package_tools
    need_python "$root/python"
    options+=("$@")
    CMAKE_ARGS="${options[*]@Q} ${CMAKE_ARGS:-}" CMAKE_BUILD_PARALLEL_LEVEL=$jobs \
        "$python" -m pip wheel --disable-pip-version-check --no-deps --wheel-dir "$made" . >&2
}

# Prints the package's path, and nothing else, on standard output.
command_package() {
    local kind=${1:-} made
    declare -F "package_${kind,,}" >/dev/null || die "name a package: source, deb or wheel"
    made=$(realpath -m "$root/dist/.${kind,,}")
    rm -rf "$made"
    mkdir -p "$made"
    "package_${kind,,}" "${@:2}"
    local file=("$made"/*)
    mv "${file[0]}" "$root/dist"
    rmdir "$made"
    realpath "$root/dist/${file[0]##*/}"
}

command_abi() {
    local action=${1:-compare} targets=(allfold)
    local built=("$root/abi/lib/liballfold.so" include) record=packaging/liballfold.abi
    action=${action,,}
    [[ $action =~ ^(compare|exact|record)$ ]] || die "abi takes compare, exact or record"
    need_build_tools
    need_commands clang
    has abidw || need_packages abigail-tools
    build "$root/abi" -C cmake/lean.cmake
    if [[ $action == record ]]; then
        tools/abi describe "${built[@]}" >"$root/abi/record"
        mv "$root/abi/record" "$record"
        echo "abi: recorded in $record"
    else
        tools/abi "$action" "${built[@]}" "$record" ||
            die "the ABI differs from the recorded one; see docs/packages.md"
        echo "abi: programs that were built for the recorded one work with this library"
    fi
}
