"""What operator definitions draw their conformance cases from."""
