"""Writes digits.nnhal, which tells the digits of a font of 3 by 5 pixels apart."""

import numpy as np

import nnhal

FONT = """
### ..# ### ### #.# ### ### ### ### ###
#.# ..# ..# ..# #.# #.. #.. ..# #.# #.#
#.# ..# ### ### ### ### ### ..# ### ###
#.# ..# #.. ..# ..# ..# #.# ..# #.# ..#
### ..# ### ### ..# ### ### ..# ### ###
"""

rows = [[list(glyph) for glyph in line.split()] for line in FONT.strip().splitlines()]
glyphs = (np.array(rows) == "#").transpose(1, 0, 2).reshape(10, 15).astype(np.float32)

b = nnhal.Builder()
picture = b.input("picture", "float32", [5, 3])
# The nearest glyph wins: -|x - g|² is 2 g·x - |g|², but for a term that all share.
scores = b.linear(b.reshape(picture, shape=(1, 15)), 4 * glyphs, -2 * glyphs.sum(axis=1))
b.output("scores", b.softmax(scores, axis=1))

compiled = nnhal.compile(b.build(), options=nnhal.Options(devices=["cpu"]))
compiled.save("digits.nnhal", prepared=False)
