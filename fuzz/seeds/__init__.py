"""Valid inputs for the fuzzers to start from. Each module has `seeds(most)`."""
