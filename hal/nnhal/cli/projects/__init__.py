"""The projects that the `new` commands write."""
