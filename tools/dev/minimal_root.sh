# Makes minimal Debian roots, and runs commands in them as a stranger's machine would.
# shellcheck shell=bash

# make_minimal_root DIRECTORY: nothing but apt and what it needs, and the user "newcomer".
make_minimal_root() {
    ((EUID == 0)) || die "a minimal root needs root: sudo ./dev release-check"
    local PATH=$PATH:/usr/sbin:/sbin
    need_commands debootstrap
    [[ -f /usr/share/keyrings/debian-archive-keyring.gpg ]] || need_packages debian-archive-keyring
    local suite=${SUITE:-$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)}
    echo "dev: installing Debian $suite into $1" >&2
    debootstrap --variant=minbase "$suite" "$1" ${MIRROR:+"$MIRROR"} >/dev/null
    # It reaches the registries as this machine does.
    apt-config dump | grep -iE '^Acquire::(Check-|https?::Proxy)' \
        >"$1/etc/apt/apt.conf.d/50outer" || true
    cp /etc/hosts "$1/etc/hosts"
    cp "${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}" "$1/etc/outer-certificates.crt"
    in_root "$1" root useradd --create-home newcomer
}

# The mounts are private, so they end with the command. Under chroot, the kernel would refuse the
# user namespaces that the test cluster makes.
enter_root() {
    mount --bind "$1" "$1"
    mount --rbind /dev "$1/dev"
    mount --rbind /sys "$1/sys"
    mount -t proc proc "$1/proc"
    cd "$1" || exit
    pivot_root . mnt
    hash -r
    umount --lazy /mnt
    exec "${@:2}"
}

# in_root DIRECTORY USER COMMAND...: in the user's home, with a fresh environment.
in_root() {
    local name home=/home/$2 kept=(PIP_CERT=/etc/outer-certificates.crt)
    [[ $2 != root ]] || home=/root
    for name in http_proxy https_proxy no_proxy PIP_INDEX_URL JOBS; do
        [[ -z ${!name:-} ]] || kept+=("$name=${!name}")
    done
    local path=/usr/local/bin:/usr/bin:/bin
    env -i PATH="$path:/usr/sbin:/sbin" "${kept[@]}" unshare --mount --propagation private \
        bash -euc "$(declare -f enter_root); enter_root \"\$@\"" enter_root "$(realpath "$1")" \
        setpriv --reuid "$2" --regid "$2" --init-groups env --chdir "$home" HOME="$home" \
        PATH="$path$([[ $2 != root ]] || echo :/usr/sbin:/sbin)" "${@:3}"
}
