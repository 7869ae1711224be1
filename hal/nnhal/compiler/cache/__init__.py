"""What a compilation keeps for the next one: placed graphs, partitions and tuning."""
