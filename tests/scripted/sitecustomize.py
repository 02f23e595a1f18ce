"""With this folder on PYTHONPATH, a compute process runs scripts in place of the engine."""

import sys

if "metavmc_worker.compute" in sys.orig_argv:
    import scripted_door

    sys.modules["metavmc.engine.door"] = scripted_door
