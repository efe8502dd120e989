# shellcheck shell=bash
# Minimal Debian systems in $PENSTOCK_CACHE, for the scripts that test against other releases.
export PATH=$PATH:/usr/sbin:/sbin
export PENSTOCK_CACHE=${PENSTOCK_CACHE:-/var/cache/penstock}
export DEBIAN_FRONTEND=noninteractive

if ((EUID != 0)); then
    echo "$0: run it as root" >&2
    exit 1
fi

mirror() {
    # shellcheck disable=SC2016 # apt expands the field
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1
}

# make_root NAME SUITE [PACKAGE...]: a minimal Debian in $PENSTOCK_CACHE/NAME, with these installed.
make_root() {
    local root=$PENSTOCK_CACHE/$1 suite=$2
    shift 2
    [[ -f $root/.complete ]] && return
    if ! command -v debootstrap >/dev/null; then
        apt-get update -qq
        apt-get install -qq debootstrap >/dev/null
    fi
    [[ -n $(mirror) ]] || apt-get update -qq
    echo "Making Debian $suite in $root${*:+, with $*}"
    rm -rf --one-file-system "$root"
    mkdir -p "$root"
    # Its mounts end with it.
    unshare --mount debootstrap --variant=minbase "$suite" "$root" "$(mirror)" >"$root.log"
    printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d" # no package starts a service
    chmod +x "$root/usr/sbin/policy-rc.d"
    echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/disposable"
    # It uses this machine's mirror, and so needs this machine's settings for that mirror.
    apt-config dump | sed -n '/^Acquire::\(Check-\|https\?::Proxy\)/p' \
        >"$root/etc/apt/apt.conf.d/50mirror"
    if (($#)); then
        chroot "$root" apt-get update -qq
        chroot "$root" apt-get install -qq --no-install-recommends "$@" >>"$root.log" 2>&1
    fi
    touch "$root/.complete"
}

# in_root NAME COMMAND...: runs it there, with a clean environment and a /run of its own. The
# folder becomes the root of a mount namespace, since a process that enters one leaves a chroot.
in_root() {
    local root=$PENSTOCK_CACHE/$1
    shift
    # shellcheck disable=SC2016 # the inner shell expands them
    unshare --mount sh -ec '
        mount --bind "$0" "$0"
        cd "$0"
        mount -t proc proc proc
        mount --rbind /sys sys
        mount --rbind /dev dev
        mount -t tmpfs -o mode=755 tmpfs run
        pivot_root . mnt
        umount --lazy /mnt
        exec "$@"' "$root" env -i HOME=/root LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
        PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@"
}

# unpack_headers FOLDER [PACKAGE...]: unpacks there what builds a module for the guest's kernel.
unpack_headers() {
    local folder=$1 version headers package
    shift
    version=$(basename "$PENSTOCK_CACHE"/kernel/lib/modules/*)
    mapfile -t headers < <(apt-cache depends "linux-headers-$version" |
        awk '$1 == "Depends:" && $2 ~ /^linux-(headers|kbuild)/ { print $2 }')
    (cd "$folder" && apt-get -qq -o APT::Sandbox::User=root download "$@" \
        "linux-headers-$version" "${headers[@]}")
    for package in "$folder"/*.deb; do
        dpkg-deb --extract "$package" "$folder"
    done
    sed -i "s|/usr/src/|$folder&|" "$folder/usr/src/linux-headers-$version/Makefile"
}
