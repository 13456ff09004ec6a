"""LIBSVM's model files and flags. Its data files are in `readers`."""
