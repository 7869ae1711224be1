"""The compiler's output: plain data, as `hal/runtime/program/format.h` lays it out."""
