"""Recorded conformance cases on aarch64, and saved models there and with static musl."""
