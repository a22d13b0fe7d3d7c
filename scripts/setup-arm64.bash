# The groups of scripts/setup that serve arm64. On an x86 host, Debian's arm64 packages are unpacked into the
# cache by an apt with lists of its own, so the host's dpkg never learns of them.
# shellcheck shell=bash disable=SC2154 # scripts/setup sets the variables

# What the programs link, and then what commands and tests find in /usr in the lab.
arm64_packages=(libjansson-dev libseccomp-dev libxxhash-dev libevent-dev libslirp-dev libfdt-dev zlib1g-dev libglib2.0-dev
	bash busybox-static coreutils cpio dash device-tree-compiler diffutils e2fsprogs findutils grep gzip iproute2
	libc-bin make mount procps python3 sed strace tar util-linux wrk xz-utils zstd)
arm64_python_packages=(hypothesis mcp pip pytest tqdm)

# Makes the caller's `apt_options` select arm64's packages.
use_arm64_apt() {
	local state=$cache/arm64-apt
	[[ $(uname -m) != aarch64 ]] || return 0
	[[ $debian ]] || fail "building for arm64 on x86 needs a Debian host; build on an arm64 host instead"
	mkdir -p "$state"/{lists,archives}/partial
	touch "$state/status"
	apt_options=(-o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "APT::Sandbox::User=$(id -un)"
		-o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
	apt-get -q "${apt_options[@]}" update >&2
}

unpack_arm64_root() {
	local work package apt_options=()
	use_arm64_apt
	echo "setup: unpacking Debian's arm64 libraries and programs into $1" >&2
	work=$(mktemp -d "$1.XXXXXX")
	mkdir -p "$work"/{debs/partial,usr/{bin,sbin,lib}}
	ln -s usr/{bin,sbin,lib} "$work"
	apt-get -qq "${apt_options[@]}" -o "Dir::Cache::archives=$work/debs" install --download-only \
		--no-install-recommends "${arm64_packages[@]}" >&2
	for package in "$work"/debs/*.deb; do
		dpkg-deb --fsys-tarfile "$package" |
			tar -C "$work" -x --keep-directory-symlink --no-same-owner --exclude=./usr/share/{doc,man,locale}
	done
	rm -rf "$work/debs"
	ln -s busybox "$work/usr/bin/awk"
	/usr/bin/python3 -m compileall -qq -s "$work" -p / "$work"/usr/lib/python3.*
	chmod 755 "$work"
	mv -T "$work" "$1"
}

# Sets `entry` to a folder in the cache that is named after the standard input, and has a function fill it once.
cached() {
	entry=$cache/$1-$(sha256sum | cut -c1-16)
	[[ -d $entry ]] || "$2" "$entry"
}

# Two builds may want the same folder in the cache at once.
lock_arm64_cache() {
	mkdir -p "$cache"
	[[ ${arm64_lock:-} ]] || exec {arm64_lock}>"$cache/arm64.lock"
	flock "$arm64_lock"
}

link_sysroot() {
	local entry
	lock_arm64_cache
	cached arm64-root unpack_arm64_root <<<"$debian ${arm64_packages[*]}"
	mkdir -p "$root/build"
	[[ $root/build/sysroot -ef $entry ]] || ln -sfn "$entry" "$root/build/sysroot"
}

install_arm64_python() {
	local work
	work=$(mktemp -d "$1.XXXXXX")
	"$root/build/venv/bin/python" -m pip install -q --disable-pip-version-check --only-binary=:all: --target "$work" \
		--platform=manylinux{2014,_2_28}_aarch64 -c "$root/requirements.txt" "${arm64_python_packages[@]}" >&2
	chmod 755 "$work"
	mv -T "$work" "$1"
}

arm64_kernel() {
	local apt_options=()
	lock_arm64_cache
	[[ -e $cache/debian-$1/vmlinuz ]] || use_arm64_apt
	debian_kernel "$1"
}

setup_cross-tree() {
	need rsync:rsync
}

setup_cross() {
	need gcc-aarch64-linux-gnu:aarch64-linux-gnu-gcc libc6-dev-arm64-cross:/usr/aarch64-linux-gnu/include/stdio.h
	link_sysroot
}

setup_lab-arm64() {
	local entry
	setup_python
	setup_qemu aarch64 arm
	need cpio:cpio kmod:modprobe xz-utils:xz
	if [[ $(uname -m) == aarch64 ]]; then
		need busybox-static:busybox iproute2:ip
	else
		link_sysroot
		cached arm64-python install_arm64_python < <(cat "$root/requirements.txt" - <<<"$debian ${arm64_python_packages[*]}")
		ln -sfn "$entry" "$root/build/site-packages"
	fi
	arm64_kernel "arm64${LAB_PAGES:+-$LAB_PAGES}"
}

setup_test-arm64() {
	setup_python
	need device-tree-compiler:dtc
	arm64_kernel cloud-arm64
	mkdir -p "$root/build/tests"
	ln -sfn "$cache/debian-cloud-arm64/vmlinuz" "$root/build/tests/debian-cloud"
}
