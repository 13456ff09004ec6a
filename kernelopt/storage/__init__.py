"""Model files. The modules here are imported only when a file is written or read."""
