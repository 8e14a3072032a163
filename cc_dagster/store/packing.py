"""Keeping tables compressed in memory. A whole crawl's keys and hashes take a third of the room that way."""

import pyarrow as pa


def pack(table: pa.Table) -> pa.Buffer:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return pa.py_buffer(sink.getvalue().to_pybytes())  # a copy, as the sink's buffer has spare room


def unpack(packed: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(packed, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
