"""The compiled model: puts placement, caches and tuning together, and takes the calls."""
