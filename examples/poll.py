"""Poll a job until it ends, and print its result. `client.wait(job_id)` does the same in one call.

Usage: python examples/poll.py JOB
"""

import sys

import metavmc

with metavmc.Client() as client:
    job = client.job(sys.argv[1])
    while job.status in ("queued", "running"):
        print(job.status, f"{job.progress.fraction:.0%}" if job.progress else "", file=sys.stderr)
        job = client.job(job, wait=1)  # Answers at once when the job ends.
    if job.status != "succeeded":
        sys.exit(job.error or job.status)
    print(client.result(job).model_dump_json(indent=2))
