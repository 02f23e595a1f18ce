"""With this folder on PYTHONPATH, a compute process runs scripts in place of the engine.

The machine then seems to have SCRIPTED_GPUS GPUs.
"""

import json
import os
import sys

if "metavmc_worker.compute" in sys.orig_argv:
    import scripted_door

    sys.modules["metavmc.engine.door"] = scripted_door
    sys.modules["metavmc_worker.cuda"] = scripted_door
elif "metavmc_worker.cuda" in sys.orig_argv:
    print(
        json.dumps(
            [[f"uuid{index}", "Scripted GPU"] for index in range(int(os.environ.get("SCRIPTED_GPUS", 0)))]
        ),
        flush=True,
    )
    os._exit(0)
