"""An agent's secrets, which are its process's environment variables."""

import os


class SecretNotAvailableError(KeyError):
    """The agent does not list the secret, or it has no value."""


def get(name: str) -> str:
    if name not in os.environ:
        raise SecretNotAvailableError(
            f"{name} is not set. List it in the agent's `secrets`, and give it a value in .env."
        )
    return os.environ[name]
