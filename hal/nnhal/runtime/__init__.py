"""Python's side of the executor in `hal/runtime`: its arguments, futures and drivers."""
