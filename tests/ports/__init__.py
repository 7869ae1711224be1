"""Builds for Windows and macOS with Zig."""
