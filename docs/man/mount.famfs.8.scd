mount.famfs(8)

# NAME

mount.famfs - mount a famfs pool

# SYNOPSIS

*mount -t famfs* [*-o* _OPTIONS_] _POOL_ _DIR_

*famfs mount* [*--fuse*|*--nofuse*] [*-o* _OPTIONS_] _POOL_ _DIR_

# DESCRIPTION

Starts a mount server, and returns when every file is visible. The kernel module
serves where it can, and else FUSE. The server logs to the system log, and ends
when _DIR_ is unmounted.

*famfs mount* is read-write on the host that formatted the pool, and read-only
elsewhere. *mount*(8) always passes *rw* unless it is given *ro*.

Mounting converts a pool of the first release to format 2, for good, unless it
is through FUSE with *ro*. That is refused while a host of that release is in
the pool.

A dax device that is disabled, or in system-ram mode as a CXL region's is after
each boot, is first put in devdax mode. If any of its memory is online, or the
host puts new memory online by itself, the mount fails and changes nothing.
*famfs mount --set-daxmode* takes the memory offline instead.

# OPTIONS

*ro*, *rw*
	Read-only or read-write. Any number of hosts may write.

*fuse*, *nofuse*
	Use FUSE; or use the module, or fail.

*host*=_NAME_
	Join as this host, in place of $FAMFS_HOST or the machine id.

*cto*, *nocto*
	With *cto*, the default, each lookup, open and listing sees all that any
	host has committed. *nocto* is for data that never changes, and saves a
	request for each name in a path. Those calls may then lag by a few
	milliseconds, and if this host stops, it pins every file that existed. With
	the module, only *nocto* lets any file be opened to read with no server.

*suid*, *dev*, *noexec*, *sync*
	As in *mount*(8). The default is *nosuid,nodev*.

*allow_other*
	Let other users into a FUSE mount that is not root's.

*timeout*=_SECONDS_
	How long the kernel caches a FUSE mount's attributes, and with *nocto* its
	names (1). Other hosts' changes end that sooner.

There is no *remount*.

# EXAMPLE

In /etc/fstab:

```
/dev/dax0.0  /mnt/famfs  famfs  rw,nofail  0  0
```

Boot with *memhp_default_state=offline*, as a host that uses the device as RAM
destroys the pool. Keep the last field 0: *fsck* does not set the device's mode.

# SEE ALSO

*famfs*(1), *mkfs.famfs*(8), *fstab*(5)
