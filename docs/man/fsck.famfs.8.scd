fsck.famfs(8)

# NAME

fsck.famfs - check and repair a famfs pool

# SYNOPSIS

*fsck.famfs* [_OPTION_]... _POOL_|_DIR_

# DESCRIPTION

Checks the superblocks, the host table, the checkpoint, the log, the tree and the
space, also while hosts use the pool. *famfs scrub* checks file data.

It checks a pool of format 1 as it is, but converts it to repair it. If that
pool's log has lost both copies of something, repair it with the first release.

# OPTIONS

*-y*, *--repair*
	Replace a damaged copy, using the good one. Where both are gone, salvage
	what can be vouched for, and name what was lost.

*-n*, *-a*, *-p*
	Only check.

*-h*, *--human*
	Print sizes such as 1.5 GiB.

*-B*, *--nbuckets* _N_
	Show the use of _N_ equal parts of the pool.

*--json*
	Report as JSON.

# EXIT STATUS

0 clean, 1 repaired, 4 damage left, 8 could not check, 16 bad usage.

# SEE ALSO

*famfs*(1), *fsck*(8)
