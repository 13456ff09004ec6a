from kernelopt.backends.run import Backend

newton = Backend(lambda run: ValueError("no"), None)
