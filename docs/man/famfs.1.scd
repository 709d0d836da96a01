famfs(1)

# NAME

famfs - files in memory that several hosts share

# SYNOPSIS

*famfs* _VERB_ [_OPTION_]... [_OPERAND_]...

# DESCRIPTION

A _POOL_ is a /dev/daxX.Y, a /dev/pmemN or a regular file. A _PATH_ lies in a
famfs mount, or is _POOL_:/dir/file, which needs only access to the pool. A
_SIZE_ is in powers of 1024: 4096, 0x1000, 2m, 4GiB, 1.5G.

Options go before or after operands. *famfs* _VERB_ *--help* lists them all.
Reports take *--json*.

# VERBS

*mkfs* _POOL_, *mount* _POOL_ _DIR_, *fsck* _POOL_|_DIR_
	See *mkfs.famfs*(8), *mount.famfs*(8) and *fsck.famfs*(8).

*umount* _DIR_
	Unmount, and wait until the host has left the host table.

*creat* *-s* _SIZE_ [*-m* _MODE_] [*-u* _UID_] [*-g* _GID_] [*--no-zero*] _PATH_
	Allocate a file of zeros.

*cp* [*-r*] [*-T*] [*-t* _THREADS_] _SRC_... _DEST_
	Copy in, out or within. Keeps modes, times and symlinks. Each file appears
	whole or not at all, and replaces an existing one in one step.

*mkdir* [*-p*], *rm* [*-r*] [*-f*], *mv* [*--exchange*], *cat*, *ls* [*-l*] [*-R*]
	As in coreutils. *--exchange* swaps two names in one step.

*df* _POOL_|_DIR_
	Used, free and pinned space.

*getmap* _PATH_...
	A file's extents.

*log* [*--follow*] _POOL_|_DIR_
	The log's records.

*logplay* _DIR_
	Return once the mount shows everything committed before the call. Starts a
	new server for a mount of the module whose server has died.

*flush* _PATH_...
	Write back and invalidate a file's cache lines.

*hosts* _POOL_|_DIR_
	Who has joined, and what each pins.

*hosts evict* _POOL_|_DIR_ _NAME_
	Assert that a host can no longer reach the memory, and free what it holds.
	A still heartbeat is no proof of death.

*scrub* _POOL_|_DIR_
	Check file data against its checksums. Exits 4 on damage.

*doctor* [_POOL_]
	Check this machine's set-up, and say how to mend it.

*cache add* [*--lazy*] _SRC_ _DEST_, *cache fill*|*status*|*refresh*|*drop* _PATH_
	Keep one shared, read-only copy of slow files.

*run* [*-v*] *--* _COMMAND_...
	Run a command with zero-copy access to the files of FUSE mounts.

*verify*, *check*, *chkread*, *mkmeta*, *pcq*
	For scripts written for upstream famfs.

# ENVIRONMENT

*FAMFS_HOST*
	This host's name, in place of the machine id. A verb on a mounted path acts
	as the mount's host, whatever this says.

# EXIT STATUS

0 on success, 1 on a failure of any part of the job, 2 on bad usage.

# SEE ALSO

manual.md and operations.md in share/doc/famfs, and famfs.h.
