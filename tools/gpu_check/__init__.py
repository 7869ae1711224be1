"""`make gpu-check`: see `docs/devices.md`."""
