"""Writes lowpass.nnhal, a filter for 16 kHz audio that passes what is below 2 kHz."""

import numpy as np

import nnhal

TAPS = 31

taps = np.sinc((np.arange(TAPS) - TAPS // 2) / 4) * np.hamming(TAPS)
weights = (taps / taps.sum()).astype(np.float32).reshape(1, TAPS, 1)

b = nnhal.Builder()
count = nnhal.Symbol("count", min=1, example=160)
samples = b.input("samples", "int16", [count])
history = b.state("history", b.constant(np.zeros(TAPS - 1, np.float32)))
joined = b.concat(history, b.cast(samples, dtype="float32"), axis=0)
b.update(history, b.slice(joined, starts=(count,), steps=(1,), shape=(TAPS - 1,)))
filtered = b.conv(b.reshape(joined, shape=(1, count + TAPS - 1, 1)), weights)
rounded = b.round(b.clamp(b.reshape(filtered, shape=(count,)), low=-32768, high=32767))
b.output("filtered", b.cast(rounded, dtype="int16"))

compiled = nnhal.compile(b.build(), options=nnhal.Options(devices=["cpu"]))
compiled.save("lowpass.nnhal", prepared=False)
