# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Fetches Debian's packages, and installs none. The caller names a scratch folder, $work.
# shellcheck disable=SC2154 # $work

die() {
	echo "vm: $*" >&2
	exit 1
}

# The address that apt uses for a Debian archive with this label.
mirror() {
	# shellcheck disable=SC2016 # apt expands it
	apt-get indextargets --format '$(REPO_URI)' "Label: $1" | sed -n 1p
}

# Usage: sources SUITE, or SUITE-backports for both
sources() {
	local suite=${1%-backports} main security key=/usr/share/keyrings/debian-archive-keyring.gpg
	main=$(mirror Debian) security=$(mirror Debian-Security)
	[[ $main ]] || die "apt knows no Debian mirror: run apt-get update on a Debian machine"
	echo "deb [signed-by=$key] $main $suite main"
	if [[ $1 != "$suite" ]]; then
		echo "deb [signed-by=$key] $main $1 main"
	elif [[ $security ]]; then
		echo "deb [signed-by=$key] $security $suite-security main"
	fi
}

# Usage: private_apt SUITE
# An apt of our own needs no root, and its lists name versions that still exist.
private_apt() {
	mkdir -p "$work"/apt/{lists/partial,cache,none}
	sources "$1" >"$work/apt/sources.list"
	apt_options=(-qq -o "Dir::Etc::SourceList=$work/apt/sources.list"
		-o "Dir::Etc::SourceParts=$work/apt/none" -o "Dir::State::Lists=$work/apt/lists"
		-o "Dir::Cache=$work/apt/cache" -o Dir::State::Status=/dev/null
		-o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none -o Acquire::Retries=3)
	[[ $1 != *-backports ]] || apt_options+=(-o "APT::Default-Release=$1")
	apt-get "${apt_options[@]}" update
}

# The packages that the arguments need, of those whose names match the first.
closure() {
	local pattern=$1
	shift
	apt-get "${apt_options[@]}" --simulate --no-install-recommends -o quiet=1 install "$@" |
		awk -v pattern="$pattern" '$1 == "Inst" && $2 ~ pattern { print $2 }'
}

unpack() {
	local into=$1 deb
	shift
	mkdir -p "$work/debs" "$into"
	(cd "$work/debs" && apt-get "${apt_options[@]}" download "$@")
	for deb in "$work"/debs/*.deb; do
		dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$into" --keep-directory-symlink \
			--exclude='*/kernel/sound' --exclude='*/drivers/gpu' \
			--exclude='*/drivers/net' --exclude='*/drivers/media' --exclude='./usr/share/doc'
		rm "$deb"
	done
}
