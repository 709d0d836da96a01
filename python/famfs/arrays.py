# SPDX-License-Identifier: LGPL-2.1-or-later
"""NumPy arrays, Arrow tables and tensors, which load with no copy.

They are stored in the usual formats, so programs on a mount read them too: .npy, Arrow's IPC file,
and safetensors. Each function imports only the library that it needs.
"""
import io
import json
import math
import struct
import sys
import warnings
from collections.abc import Mapping
from typing import Any, Literal

from famfs._changes import Path
from famfs._pool import Pool

__all__ = ["get_array", "get_table", "get_tensors", "put_array", "put_table", "put_tensors"]

_ALIGNMENT = 64
_NPY_HEADER_MAX = 1 << 20

# The names of safetensors' types in torch, and where it has them in NumPy.
_TYPES = {"BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16",
          "U32": "uint32", "I32": "int32", "U64": "uint64", "I64": "int64", "F16": "float16",
          "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64",
          "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"}
_CODES = {name: code for code, name in _TYPES.items()}

# It says that a store would change the buffer. Here one faults, as get_tensors() says.
warnings.filterwarnings("ignore", "The given buffer is not writable", module=__name__)


def _refuse_mask(array: Any) -> None:
    import numpy

    if isinstance(array, numpy.ma.MaskedArray):
        raise TypeError("the format has no place for a mask; store the data and the mask apart")


def _bytes_of(array: Any) -> Any:
    """In C order. Not every type of NumPy's has a buffer format."""
    import numpy

    if array.dtype.hasobject:
        raise TypeError("an array of Python objects holds only addresses; serialize it first")
    return numpy.ascontiguousarray(array).reshape(-1).view(numpy.uint8) if array.nbytes else b""


def put_array(pool: Pool, path: Path, array: Any) -> None:
    """Stores an array as numpy.save() would."""
    import numpy
    from numpy.lib import format as npy

    _refuse_mask(array)
    array, header = numpy.asarray(array), io.BytesIO()
    fields = npy.header_data_from_array_1_0(array)
    data = _bytes_of(array.T if fields["fortran_order"] else array)
    npy.write_array_header_2_0(header, fields)
    pool.put(path, [header.getvalue(), data])


def get_array(pool: Pool, path: Path) -> Any:
    """A read-only NumPy array over a .npy file."""
    import numpy
    from numpy.lib import format as npy

    view = pool.get(path)
    # The header's length has two bytes in version 1, and four since.
    start = 10 if bytes(view[6:7]) == b"\1" else 12
    start += int.from_bytes(view[8:start], "little")
    header = io.BytesIO(view[:min(start, _NPY_HEADER_MAX)])
    version = npy.read_magic(header)
    if version not in ((1, 0), (2, 0)):
        raise ValueError(f"{path!r} has version {version} of the format; use numpy.load()")
    read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read(header)
    if dtype.hasobject:
        raise ValueError(f"{path!r} holds pickled objects")
    if math.prod(shape) * dtype.itemsize > len(view) - start:
        raise ValueError(f"{path!r} is shorter than its header says")
    # An array made straight on the view would not keep it from being released.
    memory = numpy.frombuffer(view, numpy.uint8)
    return numpy.ndarray(shape, dtype, memory, start, order="F" if is_fortran else "C")


def put_table(pool: Pool, path: Path, table: Any) -> None:
    """Stores a table or a record batch as an uncompressed Arrow IPC file."""
    import pyarrow

    def write(sink: Any) -> Any:
        options = pyarrow.ipc.IpcWriteOptions(unify_dictionaries=True)
        with pyarrow.ipc.new_file(sink, table.schema, options=options) as writer:
            writer.write(table)
        return sink

    with pool.create(path, write(pyarrow.MockOutputStream()).size()) as buffer:
        write(pyarrow.FixedSizeBufferWriter(pyarrow.py_buffer(buffer)))


def get_table(pool: Pool, path: Path) -> Any:
    """A pyarrow Table over an Arrow IPC file. Only compressed columns are copied."""
    import pyarrow

    return pyarrow.ipc.open_file(pyarrow.py_buffer(pool.get(path))).read_all()


def _flatten(name: str, tensor: Any) -> tuple[str, list[int], int, Any]:
    """Its type's code, its shape, the size of an element, and its bytes."""
    torch = sys.modules.get("torch")
    if torch and isinstance(tensor, torch.Tensor):
        kind, width = str(tensor.dtype).removeprefix("torch."), tensor.element_size()
        flat = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
        data = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy() if len(flat) else b""
    else:
        _refuse_mask(tensor)
        kind, width = tensor.dtype.name, tensor.dtype.itemsize
        data = _bytes_of(tensor.astype(tensor.dtype.newbyteorder("<"), copy=False))
    if kind not in _CODES:
        raise TypeError(f"safetensors has no type for {name!r}, which is {kind}")
    return _CODES[kind], list(tensor.shape), width, data


def put_tensors(pool: Pool, path: Path, tensors: Mapping[str, Any],
                metadata: Mapping[str, str] | None = None) -> None:
    """Stores torch tensors or NumPy arrays as a safetensors file."""
    if "__metadata__" in tensors:
        raise ValueError("safetensors keeps the name '__metadata__' for itself")
    if metadata and not all(isinstance(value, str) for value in metadata.values()):
        raise TypeError("safetensors takes only strings as metadata")
    header: dict[str, Any] = {"__metadata__": dict(metadata)} if metadata else {}
    flat = {name: _flatten(name, tensor) for name, tensor in tensors.items()}
    parts, end = [], 0
    # The format allows no gaps, so the widest go first, which aligns each.
    for name, (code, shape, _, data) in sorted(flat.items(), key=lambda item: -item[1][2]):
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [end, end + len(data)]}
        parts.append(data)
        end += len(data)
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    pool.put(path, [struct.pack("<Q", len(text)), text, *parts])


def _tensor(framework: str, data: memoryview, code: str, shape: list[int]) -> Any:
    library: Any = __import__(framework)
    kind = _TYPES.get(code, "")
    dtype = getattr(library, "bool_" if (framework, kind) == ("numpy", "bool") else kind, None)
    if dtype is None:
        raise TypeError(f"{framework} has no type for {code}")
    if not data:
        return library.empty(0, dtype=dtype).reshape(shape)
    return library.frombuffer(data, dtype=dtype).reshape(shape)


def get_tensors(pool: Pool, path: Path,
                framework: Literal["torch", "numpy"] = "torch") -> dict[str, Any]:
    """The tensors of a safetensors file, over the shared memory.

    torch has no read-only tensors, so changing one in place ends the process with SIGSEGV, and
    never alters the file. clone() what you mean to change.
    """
    if framework not in ("torch", "numpy"):
        raise ValueError(f"the framework is 'torch' or 'numpy', not {framework!r}")
    view = pool.get(path)
    start = 8 + int.from_bytes(view[:8], "little")
    if start > len(view) or bytes(view[8:9]) != b"{":
        raise ValueError(f"{path!r} is not a safetensors file")
    header = json.loads(bytes(view[8:start]))
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        first, last = entry["data_offsets"]
        if not 0 <= first <= last <= len(view) - start or min(entry["shape"], default=0) < 0:
            raise ValueError(f"{name!r} does not lie within {path!r}")
        tensors[name] = _tensor(framework, view[start + first:start + last], entry["dtype"],
                                entry["shape"])
    return tensors
