"""The peak memory of a simulation at two lengths, each in a process of its own."""

import subprocess
import sys

CODE = """
import resource, sys, fabriclab as fl
getattr(fl, sys.argv[1])().simulate(length=int(sys.argv[2]), replications=2)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
"""
LENGTHS = {"Queue": 1_000_000, "Rnic": 1_000_000}

for model, length in LENGTHS.items():
    # The first run may compile the kernels, which takes memory of its own.
    _, short, long = (
        float(subprocess.check_output([sys.executable, "-c", CODE, model, str(each)]))
        for each in (length, length, 100 * length)
    )
    print(f"{model}: {short:.0f} MB at length {length:.0e}, {long:.0f} MB at 100 times that")
