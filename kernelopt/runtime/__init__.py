"""What a computation may use: memory, threads, a cluster and a progress line."""
