"""Writes peaks.nnhal, which gives the positions of the samples that are above both neighbours."""

import nnhal

b = nnhal.Builder()
length = nnhal.Symbol("length", min=1, example=100)
signal = b.input("signal", "float32", [length])
padded = b.pad(signal, before=(1,), after=(1,), mode="edge")
left, right = (b.slice(padded, starts=(start,), steps=(1,), shape=(length,)) for start in (0, 2))
b.output("peaks", b.non_zero(b.less(b.maximum(left, right), signal), count=b.new_symbol()))

compiled = nnhal.compile(b.build(), options=nnhal.Options(devices=["cpu"]))
compiled.save("peaks.nnhal", prepared=False)
