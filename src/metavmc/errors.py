"""One exception tree for the library, the service and the client."""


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
