"""The exceptions that a mod raises or catches."""


class Refusal(Exception):
    """Answers the caller with a status from 400 to 499, and a message that is theirs to see.

    Any other exception stays private: the caller gets a 500, and the traceback goes to the mod's log.
    """

    def __init__(self, status: int, message: str) -> None:
        if not 400 <= status <= 499:
            raise ValueError(f"a Refusal's status is from 400 to 499, not {status}; return a Response for another")
        super().__init__(message)
        self.status = status
        self.message = message


class Reject(Refusal):
    """Rejects the input of an extension point, with words for the application's user."""

    def __init__(self, reason: str) -> None:
        super().__init__(422, reason)


class HostError(Exception):
    """The host refused a request of the mod's. `code` is a stable name, such as `permission_denied` or `conflict`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class DefinitionError(TypeError):
    """A function cannot be a handler, or a type cannot be sent as JSON. It is raised when the handler is added."""
