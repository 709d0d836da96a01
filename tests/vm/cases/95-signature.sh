# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Where only signed modules load, doctor names what is missing. Last, as that can't be undone.
. tests/vm/lib.sh

enforce=/sys/module/module/parameters/sig_enforce
[[ -e $enforce ]] || skip 'needs a kernel that checks signatures'

# Usage: signed FILE. Prints it, signed with a new key.
signed() {
	local length
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=stranger \
		-keyout /tmp/key -out /tmp/certificate 2>/dev/null
	openssl cms -sign -binary -noattr -nocerts -md sha256 -signer /tmp/certificate \
		-inkey /tmp/key -in "$1" -outform DER -out /tmp/signature
	length=$(stat -c %s /tmp/signature)
	cat "$1" /tmp/signature
	# The kernel's struct module_signature: the kind is PKCS#7, and the length is big-endian.
	printf '\0\0\2\0\0\0\0\0\0\0%b~Module signature appended~\n' \
		"$(printf '\\x%02x' $((length >> 8)) $((length & 255)))"
}

if turn 1; then
	[[ ! -e /sys/module/famfs ]] || eventually rmmod famfs 2>/dev/null
	echo 1 >$enforce
	refused 'problem [^ ]* is unsigned' famfs doctor
	path=$(modinfo -n famfs)
	signed "$path" >/tmp/famfs.ko
	mount --bind /tmp/famfs.ko "$path"
	refused 'key was rejected' mount_pool
	refused 'problem [^ ]* is signed with a key that is not enrolled' famfs doctor
fi
