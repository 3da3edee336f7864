"""Exits with one sentence if this Python cannot run tpurank. An old Python must parse it too."""

import platform
import sys

if platform.system() == "Windows" or sys.platform in ("cygwin", "msys"):
    sys.exit("tpurank needs POSIX locks and signals, which Windows lacks, so run it in WSL.")
if (platform.system(), platform.machine()) == ("Darwin", "x86_64"):
    sys.exit(
        "tpurank needs a torch that is not built for Intel Macs, so use Linux or Apple silicon."
    )
if not (3, 11) <= sys.version_info[:2] <= (3, 13):
    found = platform.python_version()
    sys.exit("tpurank needs Python 3.11 to 3.13, and not " + found + "; name one with PYTHON=.")
