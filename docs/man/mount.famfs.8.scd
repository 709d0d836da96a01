mount.famfs(8)

# NAME

mount.famfs - mount a famfs pool

# SYNOPSIS

*mount -t famfs* [*-o* _OPTIONS_] _POOL_ _DIR_

*famfs mount* [*--fuse*|*--nofuse*] [*-o* _OPTIONS_] _POOL_ _DIR_

*famfs mount -o remount*[,_OPTIONS_] _DIR_

# DESCRIPTION

Starts a mount server, and returns when every file is visible. The kernel module
serves where it can, and else FUSE. The server logs to the system log, and ends
when _DIR_ is unmounted. If it dies, its keeper starts another, which takes over
all open files, locks and requests.

*famfs mount* is read-write on the host that formatted the pool, and read-only
elsewhere. *mount*(8) always passes *rw* unless it is given *ro*.

Mounting converts a pool of the first release to format 2, for good, unless it
is through FUSE with *ro*. That is refused while a host of that release is in
the pool.

A dax device that is disabled, or in system-ram mode as a CXL region's is after
each boot, is first put in devdax mode. If any of its memory is online, or the
host puts new memory online by itself, the mount fails and changes nothing.
*famfs mount --set-daxmode* takes the memory offline instead.

A mount follows *famfs grow* and *famfs device* with no remount. Without the
pool's hub it fails. Without another device it says which, and the files that
lie there fail with EIO until that is found. The mount table keeps _POOL_ even
after that has been removed from the pool, so correct /etc/fstab then.

# OPTIONS

*ro*, *rw*
	Read-only or read-write. Any number of hosts may write.

*fuse*, *nofuse*
	Use FUSE; or use the module, or fail.

*device*=_PATH_
	Another device of the pool; give it once for each. Any device can be _POOL_,
	and the others are found by themselves: among the machine's dax or pmem
	devices, or beside a pool file and where they were added. Name one that lies
	elsewhere, has a copy, or must first be put in devdax mode. The mount fails
	if _PATH_ is no device of the pool. Verbs that are given _DIR_ find it too.

*host*=_NAME_
	Join as this host, in place of $FAMFS_HOST or the machine id.

*cto*, *nocto*
	With *cto*, the default, each lookup, open and listing sees all that any
	host has committed. *nocto* is for data that never changes, and saves a
	request for each name in a path. Those calls may then lag by a few
	milliseconds, and if this host stops, it pins every file that existed.

*suid*, *dev*, *noexec*, *sync*
	As in *mount*(8). The default is *nosuid,nodev*.

*allow_other*
	Let other users into a FUSE mount that is not root's.

*timeout*=_SECONDS_
	How long the kernel caches a FUSE mount's attributes, and with *nocto* its
	names (1). Other hosts' changes end that sooner.

*watchdog*=_DEVICE_
	Arm this watchdog, and feed it only while heartbeats reach the pool. Other
	hosts evict this one by themselves once it has been silent for about 3.4
	timeouts. *A server that stops for one timeout resets the machine*, and so
	does one that is given up on, or loses its pool. An unmount disarms it,
	unless another mount uses it. Needs root.

*watchdog_timeout*=_SECONDS_
	From 2 to 1365. The default is the device's own, or that of the other mounts.

*watchdog_force*
	Accept a device that is no proof of death, such as *softdog*.

*remount*
	Change *ro*, *rw*, *cto*, *nocto*, *timeout* or a flag of a mount, and start
	a new server from the program that is installed now. Files stay open.

# EXAMPLE

In /etc/fstab:

```
/dev/dax0.0  /mnt/famfs  famfs  rw,nofail  0  0
```

For a pool of two devices, have systemd wait for both:

```
/dev/dax0.0  /mnt/famfs  famfs  rw,nofail,device=/dev/dax1.0,x-systemd.requires=/dev/dax1.0  0  0
```

Boot with *memhp_default_state=offline*, as a host that uses the device as RAM
destroys the pool. Keep the last field 0: *fsck* does not set the device's mode.

# SEE ALSO

*famfs*(1), *mkfs.famfs*(8), *fstab*(5)
