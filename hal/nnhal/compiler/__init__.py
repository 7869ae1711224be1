"""From a model to steps on devices: options, placement, partitions and the report."""
