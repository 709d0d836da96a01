# SPDX-License-Identifier: LGPL-2.1-or-later
"""formats.py write|check DIR: an Arrow file and a safetensors file, by their own libraries."""
import sys

import numpy
import pyarrow
import pyarrow.ipc
import safetensors.numpy

action, directory = sys.argv[1:]
numbers = numpy.random.default_rng(1).random(8_000_000)
table = pyarrow.table({"row": numpy.arange(len(numbers)), "value": numbers})

if action == "write":
    with pyarrow.ipc.new_file(f"{directory}/table.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=500_000)
    safetensors.numpy.save_file({"weights": numbers}, f"{directory}/model.safetensors")
else:
    before = pyarrow.total_allocated_bytes()
    mapped = pyarrow.ipc.open_file(pyarrow.memory_map(f"{directory}/table.arrow")).read_all()
    assert pyarrow.total_allocated_bytes() == before, "the table was copied, not mapped"
    assert mapped.equals(table)
    with safetensors.safe_open(f"{directory}/model.safetensors", "numpy") as model:
        assert numpy.array_equal(model.get_tensor("weights"), numbers)
