"""`nnhal replay`: makes the calls of a recording again, and traces a fault to its operator."""
