mkfs.famfs(8)

# NAME

mkfs.famfs - format a famfs pool

# SYNOPSIS

*mkfs.famfs* [_OPTION_]... _POOL_ [_DEVICE_]...

# DESCRIPTION

Makes an empty file system on a /dev/daxX.Y, a /dev/pmemN or a regular file, of
32 MiB to 64 TiB. Run it on one host only. It refuses a pool that live hosts use.
Further devices, up to 16 in all and of one kind, join the same pool.

# OPTIONS

*-f*, *--force*
	Overwrite a file system.

*-s*, *--size* _SIZE_
	Create a pool file, or each of several.

*-L*, *--label* _LABEL_
	Name the file system, in up to 63 bytes.

*-l*, *--loglen* _SIZE_
	The least room for records between checkpoints. The log never fills.

*--coherent*
	Declare that hardware keeps the hosts' caches coherent, and skip cache work.
	If it does not, hosts read stale bytes and damage the pool.

*-k*, *--kill*
	With *-f*: erase the superblocks and stop.

*-M*, *--set-daxmode*
	First put a dax device in devdax mode, taking its memory offline if need be.

*-q*, *--quiet*
	Print nothing but errors.

# SEE ALSO

*famfs*(1), *mount.famfs*(8), *fsck.famfs*(8)
