"""Why a source cannot be used now. A `Trouble` means that nothing was done that must not be done again."""

from covey.errors import CoveyError
from covey.store.connection_waits import Ask


class Trouble(CoveyError):
    pass


class NeedsConsent(Trouble):
    def __init__(self, connection: str, generation: int, ask: Ask) -> None:
        super().__init__("The user has not connected it, or must grant more.")
        self.connection = connection
        self.generation = generation
        self.ask = ask


class NeedsChoice(Trouble):
    def __init__(self, accounts: dict[str, str | None]) -> None:
        """`accounts` has who is signed in to each, where that is known."""
        super().__init__("The user has several accounts with it, and has not chosen one.")
        self.accounts = accounts


class ServerDown(Trouble):
    def __init__(self, message: str, *, transient: bool) -> None:
        super().__init__(message)
        self.transient = transient


class Unusable(Trouble):
    """There is nothing to wait for, and no reason to fail the run."""


class OutcomeUnknown(CoveyError):
    """The call left, and no answer came."""
