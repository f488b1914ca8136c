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
    has apt-get && { ((EUID == 0)) || has sudo; } || return
    echo "dev: installing $* with $( ((EUID == 0)) || echo 'sudo ')apt-get" >&2
    apt_is_ready && as_root env DEBIAN_FRONTEND=noninteractive DEBCONF_NOWARNINGS=yes \
        apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=120 \
        -o Acquire::Retries=1 -o Acquire::http::Timeout=15 "$@" >/dev/null
}

need_packages() {
    (($# == 0)) || apt_install "$@" ||
        die "cannot install $*; install them, or what this system calls them, and try again.
On Debian and Ubuntu, as root: apt-get update && apt-get install $*"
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
    apt_install "$@" || echo "dev: going on without $*; what needs that is left out" >&2
}

need_checkout() {
    [[ -e .git ]] || die "this needs a git checkout, and $PWD is none"
    need_commands git
}

# need_build_tools [PACKAGE...]: those come in the same step, so that one message names them all.
# shellcheck disable=SC2120
need_build_tools() {
    local missing=("$@")
    has_header stdio.h || missing+=(gcc libc6-dev)
    has cmake || missing+=(cmake)
    has ninja || missing+=(ninja-build)
    has_header hwloc.h || missing+=(libhwloc-dev)
    has_header openssl/hmac.h || missing+=(libssl-dev)
    need_packages "${missing[@]}"
}

want_transports() {
    has_header rdma/fabric.h || want_packages libfabric-dev
    has_header liburing.h || want_packages liburing-dev
}

need_test_tools() {
    local PATH=$PATH:/usr/sbin:/sbin missing=()
    has python3 || missing+=(python3)
    has "${CXX:-c++}" || missing+=(g++)
    need_build_tools "${missing[@]}"
    has pkg-config || want_packages pkg-config
    want_transports
    has ip || want_packages iproute2
    has nft || want_packages nftables
    if [[ $(uname -m) != aarch64 ]]; then
        has qemu-aarch64 || want_packages qemu-user
        has_header stdio.h aarch64-linux-gnu-gcc ||
            want_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    fi
}

need_cluster_tools() {
    local PATH=$PATH:/usr/sbin:/sbin
    need_commands python3
    has ip || need_packages iproute2
    has nft || want_packages nftables
}

need_fuzzer() {
    need_commands clang
    local major
    major=$(clang -dumpversion | cut -d . -f 1)
    [[ -n $(find "$(clang -print-resource-dir)/" -name 'libclang_rt.fuzzer*') ]] ||
        need_packages "libclang-rt-$major-dev"
    has "llvm-symbolizer-$major" || has llvm-symbolizer || want_packages "llvm-$major"
    has "${CXX:-c++}" || need_packages g++
}

# need_lint_tools DIRECTORY: the Python linters go into a virtual environment there.
need_lint_tools() {
    has "${CXX:-c++}" || need_packages g++
    need_commands git python3 clang-format clang-tidy shellcheck
    cmp -s .ci/requirements.txt "$1/requirements.txt" && return
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    echo "dev: installing $(xargs <.ci/requirements.txt) with pip, into $1" >&2
    python3 -m venv --clear "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check -r .ci/requirements.txt
    cp .ci/requirements.txt "$1/requirements.txt"
}

# need_python DIRECTORY: sets `python` to an interpreter for the package's tests. It is that of a
# virtual environment there, with NumPy, unless none can be made.
need_python() {
    need_commands python3
    python=$(realpath -sm "$1/bin/python")
    [[ ! -e $1/ready ]] || return 0
    local headers
    headers=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
    [[ -f $headers/Python.h ]] || want_packages python3-dev
    python3 -c 'import ensurepip' 2>/dev/null || want_packages python3-venv
    echo "dev: installing numpy with pip, into $1" >&2
    if python3 -m venv --system-site-packages "$1" >&2 &&
        pip_install --retries 1 --timeout 15 numpy; then
        touch "$1/ready"
    else
        echo "dev: going on without NumPy; tests that need it will be skipped" >&2
        [[ -x $python ]] || python=$(command -v python3)
    fi
}

pip_install() {
    "$python" -m pip install --quiet --disable-pip-version-check --no-compile "$@" >&2
}

# uv unpacks PyTorch's gigabytes with half the work. But it knows neither pip's settings nor the
# system's packages, so it only goes ahead where those play no part, and pip has the last word.
pip_install_large() {
    if [[ $("$python" -m pip config list) != *index* ]] &&
        ! "$python" -m pip show --quiet torch 2>/dev/null && pip_install uv==0.14.0; then
        "$python" -m uv pip install --quiet --no-cache --system-certs --python "$python" "$@" >&2 ||
            echo "dev: going on with pip" >&2
    fi
    pip_install "$@"
}

# need_layer_tools DIRECTORY: what the layers' tests list in their packages.txt, and need_python.
need_layer_tools() {
    local name missing=()
    while read -r name; do
        [[ $(dpkg-query -W -f '${Status}' "$name" 2>/dev/null) == *" installed" ]] ||
            missing+=("$name")
    done < <(grep -hv '^#\|^$' tests/*/packages.txt)
    ((${#missing[@]} == 0)) || want_packages "${missing[@]}"
    need_python "$1"
    [[ -e $1/ready ]] || die "the layers' tests need a virtual environment, and PyPI"
}

# need_layer_packages DIRECTORY: what they list in their requirements.txt. A second caller waits.
need_layer_packages() (
    flock 9
    lists=(tests/*/requirements.txt)
    cat "${lists[@]}" | cmp -s - "$1/requirements.txt" && exit
    echo "dev: installing ${lists[*]}" >&2
    pip_install_large "${lists[@]/#/--requirement=}"
    cat "${lists[@]}" >"$1/requirements.txt"
) 9>"$1/lock"
