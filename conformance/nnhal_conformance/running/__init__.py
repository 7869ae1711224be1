"""Running cases on a device, in a process of its own."""
