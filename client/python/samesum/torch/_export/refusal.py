"""How the parts of `export` say that a job cannot do what a model does."""

MIXES_ROWS = "it mixes the rows of a batch, which a job keeps apart"
STOPS_GRADIENT = "a job cannot stop a gradient; freeze what comes before with requires_grad_(False)"


class RefusalError(Exception):
    """Holds the reason alone. Whoever knows the operator and its module puts those in front."""


def require(holds: object, reason: str) -> None:
    if not holds:
        raise RefusalError(reason)
