# shellcheck shell=bash
# Installs what ./dev and .ci/run lack. A machine that has everything is left alone.

die() {
    echo "dev: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

has_header() {
    echo "#include <$1>" | "${2:-${CC:-cc}}" -E - >/dev/null 2>&1
}

as_root() {
    if ((EUID == 0)); then "$@"; else has sudo && sudo "$@"; fi
}

# Whether the package lists could be refreshed: tried once, and briefly, as there may be no network.
apt_is_ready() {
    if [[ -z ${apt_ready:-} ]]; then
        apt_ready=false
        if has apt-get; then
            local status=0
            as_root timeout 120 apt-get update -qq -o Acquire::Retries=0 \
                -o Acquire::http::Timeout=15 >&2 || status=$?
            # 100 may be one broken source among good ones, which an installation will show.
            ((status != 0 && status != 100)) || apt_ready=true
        fi
    fi
    $apt_ready
}

apt_install() {
    echo "dev: installing $*" >&2
    apt_is_ready && as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
        --no-install-recommends -o DPkg::Lock::Timeout=120 -o Acquire::Retries=1 \
        -o Acquire::http::Timeout=15 "$@" >/dev/null
}

need_packages() {
    (($# == 0)) || apt_install "$@" ||
        die "cannot install $*; install them, or what this system calls them, and try again"
}

# For commands whose package has the same name.
need_commands() {
    local name missing=()
    for name in "$@"; do
        has "$name" || missing+=("$name")
    done
    need_packages "${missing[@]}"
}

want_packages() {
    apt_install "$@" || echo "dev: going on without $*; tests that need that will be skipped" >&2
}

need_build_tools() {
    local missing=()
    has_header stdio.h || missing+=(gcc libc6-dev)
    has cmake || missing+=(cmake)
    has ninja || missing+=(ninja-build)
    has_header hwloc.h || missing+=(libhwloc-dev)
    has_header openssl/hmac.h || missing+=(libssl-dev)
    need_packages "${missing[@]}"
}

need_test_tools() {
    local PATH=$PATH:/usr/sbin:/sbin
    need_commands python3
    has "${CXX:-c++}" || need_packages g++
    has pkg-config || want_packages pkg-config
    has ip || want_packages iproute2
    has nft || want_packages nftables
    if [[ $(uname -m) != aarch64 ]]; then
        has qemu-aarch64 || want_packages qemu-user
        has_header stdio.h aarch64-linux-gnu-gcc ||
            want_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    fi
}

# need_lint_tools DIRECTORY: the Python linters go into a virtual environment there.
need_lint_tools() {
    has "${CXX:-c++}" || need_packages g++
    need_commands git python3 clang-format clang-tidy shellcheck
    cmp -s .ci/requirements.txt "$1/requirements.txt" && return
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    python3 -m venv --clear "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check -r .ci/requirements.txt
    cp .ci/requirements.txt "$1/requirements.txt"
}
