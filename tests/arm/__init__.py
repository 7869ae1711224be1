"""The cpu driver on aarch64, checked by replaying recorded conformance cases."""
