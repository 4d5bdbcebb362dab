"""The `PYTHONPATH` of the processes that tests start."""

import os
from pathlib import Path


def python_path(*folders):
    """These folders, and then the one with our `sitecustomize`."""
    return os.pathsep.join(map(str, [*filter(None, folders), Path(__file__).with_name("startup")]))
