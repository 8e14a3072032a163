"""What a run tells its caller when it ends, one job to a module."""
