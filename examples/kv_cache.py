#!/usr/bin/env python3
# SPDX-License-Identifier: LGPL-2.1-or-later
"""A key-value cache for an LLM, which all hosts share with no server.

    famfs mkfs -s 1G /dev/shm/pool
    FAMFS_HOST=one examples/kv_cache.py /dev/shm/pool 'a long system prompt ... a question'
    FAMFS_HOST=two examples/kv_cache.py /dev/shm/pool 'a long system prompt ... another'

The second host computes only what follows the common prefix. A token is a character here, and
prefill() stands in for the model.
"""
import hashlib
import sys

import numpy

import famfs

TOKENS = 16  # in a chunk
SHAPE = (2, 32, TOKENS, 1024)  # keys and values, layers, tokens, width: 2 MiB


def chunk_keys(prompt: str) -> list[str]:
    """Attention looks back, so a chunk's key covers all that comes before it."""
    prefix, keys = hashlib.sha256(), []
    for end in range(TOKENS, len(prompt) + 1, TOKENS):
        prefix.update(prompt[end - TOKENS:end].encode(errors="surrogateescape"))
        keys.append(f"kv/{prefix.hexdigest()}")
    return keys


def prefill(key: str) -> numpy.ndarray:
    return numpy.random.default_rng(list(key.encode())).random(SHAPE, "f4").astype("f2")


def main(path: str, prompt: str) -> None:
    with famfs.open(path) as pool:
        # From now on a put makes room by evicting what no host has read for the longest.
        if not pool.exists("kv"):
            pool.set_quota("kv", pool.usage().free // 2, evict=True)

        keys = chunk_keys(prompt)
        found = dict(zip(keys, pool.get_many(keys)))
        computed = {key: prefill(key) for key, view in found.items() if view is None}
        pool.put_many(computed)

        # A hit is the shared memory itself, and stays valid even if it is evicted.
        chunks = [computed[key] if view is None else numpy.frombuffer(view, "f2").reshape(SHAPE)
                  for key, view in found.items()]
        total = sum(float(chunk.sum(dtype="f8")) for chunk in chunks)
        print(f"{len(keys) - len(computed)} shared, {len(computed)} computed, sum {total:.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
