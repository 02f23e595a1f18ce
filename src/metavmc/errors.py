"""One exception tree for the library, the service and the client."""

from typing import NamedTuple


class MetaVMCError(Exception):
    """A failure whose message is meant for the user. `status` is its HTTP status."""

    status = 500


class InvalidInputError(MetaVMCError, ValueError):
    """A request or a file is wrong. The message names the field or the line."""

    status = 422


class TooLargeError(InvalidInputError):
    """The input is past a stated limit."""

    status = 413


class NotFoundError(MetaVMCError, LookupError):
    """No problem, job, artifact or initialization has that name."""

    status = 404


class ConflictError(MetaVMCError):
    """The request is valid, but not in the present state: no result yet, or something is in use."""

    status = 409


class DivergedError(MetaVMCError):
    """An optimisation left the finite numbers. The message names the step and the cause."""


class UnauthorizedError(MetaVMCError):
    """The token is missing or wrong."""

    status = 401


class ForbiddenError(UnauthorizedError):
    """The token may only read, or the request came by a name or from a page that is not allowed."""

    status = 403


class UnavailableError(MetaVMCError):
    """The service, or something that it needs, does not answer. Trying again later may work."""

    status = 503


class BusyError(UnavailableError):
    """The caller sends too many requests, or the queue is full. The request had no effect."""

    status = 429

    def __init__(self, message: str, retry_after: int = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class JobError(MetaVMCError):
    """Waiting for a job gave no result. `job_id` names the job."""

    def __init__(self, message: str, job_id: str) -> None:
        super().__init__(message, job_id)
        self.job_id = job_id

    def __str__(self) -> str:
        return str(self.args[0])


class JobFailedError(JobError):
    """The job failed. The message holds its error."""


class JobCancelledError(JobError):
    """The job was cancelled. It may have a partial result, and it can be resumed."""


class WaitTimeoutError(JobError):
    """The wait ended before the job did. The job goes on."""


class Failure(NamedTuple):
    """One of these errors as plain data, for a checkpoint."""

    message: str
    kind: str = "MetaVMCError"

    @classmethod
    def of(cls, error: MetaVMCError) -> "Failure":
        return cls(str(error), type(error).__name__)

    def error(self) -> MetaVMCError:
        error: MetaVMCError = globals().get(self.kind, MetaVMCError)(self.message)
        return error
