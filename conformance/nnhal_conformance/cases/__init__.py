"""What a device is asked to run."""
