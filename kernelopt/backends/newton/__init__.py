from kernelopt.backends.run import Backend

BACKEND = Backend(lambda run: ValueError("no"), None)
