"""The one exception that a user is meant to read."""


class UserError(Exception):
    """A mistake in what the user gave. The commands print the message alone and exit with status 2."""


class ModelUnavailable(UserError):
    """The model or its tokenizer cannot be had. `qdgf check` goes on without them."""


def is_out_of_memory(error: BaseException) -> bool:
    """JAX says so only in the text of a RuntimeError."""
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
