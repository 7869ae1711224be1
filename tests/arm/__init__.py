"""Conformance on aarch64 through the agent, and saved models there and with static musl."""
