/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The commit of user/log/turn.c. A host may stop for ever between any two steps. It holds that
 *  - no position has two frames, and none that a seal has ruled out;
 *  - a host that was outbid learns the true outcome of its offer;
 *  - no host, however late, overwrites the newest frame, although homes are reused.
 * A stage is torn while it is written. Homes stand for the lines of a generation: a new frame
 * takes the lowest that is neither live nor in another host's reach, as a checkpoint would.
 * Caches, the second copy and eviction are left to the simulator.
 *
 * The first of the N hosts bids TRIES times, and each other OTHER_TRIES times, which are no more.
 * Each macro that starts with NO_, and ONE_STAGE, leaves a step out.
 */
#define IDLE 0
#define BUSY 1
#define OWING 2
#define SEAL 255
#define POSITIONS (N * TRIES + 2)
#define HOMES (2 * N + 1)

typedef Offer { byte ballot, position, frame, home };	/* torn if the ballot is 0 */

/* The pool. A host writes only its own entries, and homes. */
byte ballot[N], state[N], done[N], done_home[N];
Offer stage[2 * N];
byte home[HOMES + 1];

/* Not in the pool. */
byte history[POSITIONS], sealed[POSITIONS], first_ballot[N * TRIES + 1];
bool lost[N * TRIES + 1];
byte newest, newest_home;

inline rest() {
	ballot[me] = used;
	state[me] = (owes -> OWING : IDLE)
}

/* Leaves `leads` set if ours was the highest. */
inline bid() {
	atomic { ballot[me] = (top / N + 1) * N + me; top = ballot[me]; state[me] = BUSY; h = 0 }
	do
	:: atomic { h == N -> h = 0; break }
	:: atomic { h < N ->
		top = (ballot[h] > top -> ballot[h] : top);
		busy = (state[h] != IDLE && (h != me || owes) -> busy | 1 << h : busy & ~(1 << h));
		if
		:: done[h] > end -> end = done[h]; live = done_home[h]
		:: else
		fi;
		h++ }
	od;
	/* It may also take its bid back, out of politeness. */
	if
	:: atomic { top == ballot[me] -> leads = true; used = top }
	:: atomic { top != ballot[me] || busy -> leads = false }
	fi
}

/* Clears `leads` if it has been outbid. */
inline confirm() {
	do
	:: atomic { h == N -> h = 0; break }
	:: atomic { h < N -> top = (ballot[h] > top -> ballot[h] : top); leads = leads && ballot[h] <= used; h++ }
	od
}

/* Sets `frame` and `at` to the highest offer, if a host that may owe one has any. */
inline find_offer() {
	atomic { frame = 0; at = 0; best = 0; pending = false; reach = 0; h = 0 }
	do
	:: atomic { h == 2 * N -> h = 0; break }
	:: atomic { h < 2 * N ->
		if
		:: stage[h].ballot && stage[h].position == end ->
			pending = pending || (busy >> h / 2 & 1);
			if
			:: stage[h].ballot > best || (stage[h].ballot == best && frame == SEAL) ->
				best = stage[h].ballot; frame = stage[h].frame; at = stage[h].home
			:: else
			fi
		:: else
		fi;
#ifndef NO_REACH
		reach = (stage[h].ballot && h / 2 != me && (busy >> h / 2 & 1) ->
			 reach | 1 << stage[h].home : reach);
#endif
		h++ }
	od;
#ifndef NO_STEADY_LOOK
	if
	:: busy -> confirm()
	:: else
	fi;
#endif
	atomic {
#ifdef NO_ADOPTION
		pending = false;
#endif
		frame = (leads && pending && frame != SEAL -> frame : 0);
		best = 0; pending = false
	}
}

/* Offers `frame` at `end`, to go to the home `at`. Clears `leads` if it was outbid. */
inline propose() {
	atomic {
#ifndef ONE_STAGE
		which = !which;
#endif
		stage[2 * me + which].ballot = 0; owes = true
	}
	atomic {
		stage[2 * me + which].position = end; stage[2 * me + which].frame = frame;
		stage[2 * me + which].home = at; stage[2 * me + which].ballot = used
	}
#ifndef NO_SECOND_LOOK
	confirm();
#endif
	if
	:: atomic { leads && frame == SEAL ->
		sealed[end] = (used > sealed[end] -> used : sealed[end]);
		assert(!history[end] || first_ballot[history[end]] > used);
		owes = false }
	:: leads && frame != SEAL ->
		atomic {
			assert(history[end] == 0 || history[end] == frame);
			assert(first_ballot[frame] >= sealed[end] && !lost[frame]);
			history[end] = frame
		}
		atomic {
			assert(at != newest_home || home[at] == frame || end >= newest);
			home[at] = frame
		}
		atomic {
			end++; live = at; done[me] = end; done_home[me] = at; owes = false;
			if
			:: end > newest -> newest = end; newest_home = at
			:: else
			fi
		}
	:: else
	fi
}

active [N] proctype host() {
	byte me = _pid, try, h, top, used, end, live, frame, at, best, busy, reach;
	byte mine, my_position, my_home;
	bool leads, owes, pending, which;

	do
	:: try == (me -> OTHER_TRIES : TRIES) -> break
	:: else ->
		try++;
		bid();
		do
		:: leads ->
			find_offer();
			if
			:: frame && !(mine && end > my_position) -> propose()
			:: else -> break
			fi
		:: else -> break
		od;
#ifndef NO_LAST_SEAL
		if
		:: mine && leads && end == my_position -> atomic { frame = SEAL; at = my_home }; propose()
		:: else
		fi;
#endif
		if
		:: mine && (leads || end > my_position) ->	/* the end of a duel */
			atomic {
				assert((end > my_position && home[my_home] == mine) ==
				       (history[my_position] == mine));
				lost[mine] = history[my_position] != mine;
				mine = 0; my_position = 0; my_home = 0; owes = false
			}
		:: !mine && leads ->
#ifdef NO_SEAL
			atomic { sealed[end] = used; owes = false }
#else
			atomic { frame = SEAL; at = 0 }
			propose();
			owes = false
#endif
		:: !mine && leads ->
			atomic {
				frame = me * TRIES + try; first_ballot[frame] = used; at = 1;
				do
				:: at == live || (reach >> at & 1) -> at++
				:: else -> break
				od
			}
			propose();
			if
			:: atomic { !leads -> mine = frame; my_position = end; my_home = at }
			:: else
			fi
		:: else
		fi;
		atomic { rest(); frame = 0; at = 0; reach = 0; busy = 0; leads = false }
	od
}
