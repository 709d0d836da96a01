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

A verb that changes a pool of the first release converts it to format 2, for
good. That is refused while a host of that release is in the pool. Verbs that
only read convert nothing.

# VERBS

*mkfs* _POOL_, *mount* _POOL_ _DIR_, *fsck* _POOL_|_DIR_
	See *mkfs.famfs*(8), *mount.famfs*(8) and *fsck.famfs*(8).

*umount* _DIR_
	Unmount, and wait until the host has left the host table.

*creat* *-s* _SIZE_ [*-m* _MODE_] [*-u* _UID_] [*-g* _GID_] [*--no-zero*] _PATH_
	Allocate a file of zeros.

*cp* [*-r*|*-a*] [*-p*] [*-H*|*-L*] [*-T*] [*-t* _THREADS_] _SRC_... _DEST_
	Copy in, out or within. Keeps modes, mtimes and holes, and with *-r* also
	symlinks and special files. Each file appears whole or not at all, and
	replaces an existing one in one step. In a pool, a gap under 64 KiB takes
	space, and a file with holes has no data checksums.

	*-p* also keeps owners, atimes and ACLs. *-a* is *-r -p*, and keeps hard
	links and extended attributes. An attribute of a kind that the destination
	or the user can't have is passed over; one that is too large, or an ACL that
	can't be kept, is a failure, and the file is copied without it.

	With *-r*, *-H* follows a _SRC_ that is a symlink, and *-L* follows all
	symlinks. *-L* counts wherever it stands among the options.

*mkdir* [*-p*], *rm* [*-r*] [*-f*], *mv* [*--exchange*], *cat*, *ls* [*-l*] [*-R*]
	As in coreutils. *--exchange* swaps two names in one step.

*df* _POOL_|_DIR_
	Used, free and pinned space.

*status* [*--json*|*--prometheus*] [*--quick*] [_POOL_|_DIR_]...
	Space and who uses it, hosts, locks, pins and damage; for a mount also its
	server, restarts and latencies. With no operand, all mounts. It changes
	nothing, and waits 3 s at most for a server that is stopped. *--quick* skips
	the check of the metadata.

	Exits 1, and gives the next step, if something needs a person: a host whose
	heartbeat stands still for 2 s; damage; a pool that can't be read, or has
	less than 10% free or cached; a mount that has failed, does not answer, or
	has lost the keeper that restarts its server.

*getmap* _PATH_...
	A file's extents. Those at pool offset 0 are holes, or parts of a cached file
	that have no space yet.

*log* [*--follow*] _POOL_|_DIR_
	The log's records.

*logplay* _DIR_
	Return once the mount shows everything committed before the call. Starts a
	new server for a mount of the module that has lost its keeper too.

*flush* _PATH_...
	Write back and invalidate a file's cache lines.

*hosts* _POOL_|_DIR_
	Who has joined, and what each pins. A pool takes 64 hosts at once; the slot
	of one that has left is reused.

*hosts evict* _POOL_|_DIR_ _NAME_
	Assert that a host can no longer reach the memory, and free what it holds.
	A still heartbeat is no proof of death. _NAME_ may also be '#' and a slot's
	number, or '#converter' for a host that died while it converted the pool.

*scrub* _POOL_|_DIR_
	Check file data against its checksums. Exits 4 on damage.

*grow* [*-s* _SIZE_] _POOL_|_DIR_
	Take in what the pool's devices have gained. *-s* enlarges a pool file first.

*device list* _POOL_|_DIR_, *device add* [*-f*] [*-s* _SIZE_] _POOL_|_DIR_ _DEVICE_...
	A pool has up to 16 devices of one kind, and any of them names it. *cp* and
	*creat* take *--stripe*, and *--device* _DEVICE_[,...].

*device remove* [*-t* _SECONDS_] [*--lost*] _POOL_|_DIR_ _DEVICE_
	Move everything to the other devices, and wait for files that are in use. It
	can be interrupted, and run again. *--lost* asserts that the device is gone
	for all hosts, and removes the files that had data there.

*defrag* _POOL_|_DIR_
	Move data so that huge pages can map it.

*doctor* [_POOL_]
	Check this machine's set-up, and say how to mend it.

*cache add* [*--lazy*] _SRC_ _DEST_, *cache fill*|*status*|*refresh*|*drop* _PATH_
	Keep one shared, read-only copy of slow files.

	A symlink that leads to a file outside _SRC_, as those of a model hub's
	snapshot do, becomes a cached copy of that file; so look at the links of a
	tree that you don't trust. One to a directory outside gets an absolute
	target, and is not followed. Any other stays as it is.

*quota set* [*--evict*] _SIZE_ _DIR_, *quota clear* _DIR_, *quota* _POOL_|_DIR_
	Limit the space under a directory, on all hosts together. Past it a write
	gets EDQUOT; with *--evict*, the longest unused files are removed instead.

*keep* [*--clear*] _PATH_...
	Mark files or trees never to be evicted, by a quota or from the cache.

*run* [*-v*] *--* _COMMAND_...
	Run a command with zero-copy access to the files of FUSE mounts. See
	*LIMITS OF RUN*.

*verify*, *check*, *chkread*, *mkmeta*, *pcq*
	For scripts written for upstream famfs.

# LIMITS OF RUN

It needs your own access to the pool, which is mapped whole into the program: a
wild store can damage any file, and a bad buffer address is SIGSEGV, not EFAULT.
Two writes to the same bytes at the same time can leave a mix of both.

These go through the kernel, with the same results and no gain in speed: stdio,
io_uring, libaio, static programs and Go programs; writes that append or are
synchronous; executable mappings; pmem pools; and any file that someone may
change while the kernel has pages of it. *-v* names each such file, and why.

A container needs the pool's device and the IPC namespace of the mount's server.
While a program with a direct mapping is stopped, another's call on that file
may wait, and fail after 10 s with ETIMEDOUT.

# EXAMPLES

Format a device, mount it, and store a model for all hosts:

```
famfs mkfs /dev/dax0.0
famfs mount /dev/dax0.0 /mnt/famfs
famfs cp -r ~/model /mnt/famfs
```

Replace it in one step, while readers keep the old one:

```
famfs cp -r ~/model2 /mnt/famfs/model.new
famfs mv --exchange /mnt/famfs/model.new /mnt/famfs/model
famfs rm -r /mnt/famfs/model.new
```

Map it with no copy where the mount is FUSE, and list it with no mount at all:

```
famfs run -- python3 serve.py /mnt/famfs/model
famfs ls -l /dev/dax0.0:/model
```

# ENVIRONMENT

*FAMFS_HOST*
	This host's name, in place of the machine id. A verb on a mounted path acts
	as the mount's host, whatever this says.

*FAMFS_DEVICES*
	Devices of a pool that are not found by themselves, with colons between.

# FILES

Under the prefix of the installation:

_lib/systemd/system/famfs-metrics.timer_
	Once enabled, writes the status of all mounts for node_exporter's textfile
	collector. _/etc/default/famfs-metrics_ may set *FAMFS_METRICS_FILE*, and
	*FAMFS_METRICS_ARGS* for *famfs status*.

_share/famfs/famfs.rules.yml_
	Alert rules for Prometheus.

_lib/famfs/pacemaker-alert_, _share/famfs/sudoers_
	An alert agent that evicts the nodes that Pacemaker has fenced, and the rule
	that lets it.

# EXIT STATUS

0 on success, 1 on a failure of any part of the job, 2 on bad usage.

# SEE ALSO

manual.md, operations.md, monitoring.md, pacemaker.md and containers.md in
share/doc/famfs, and famfs.h.
