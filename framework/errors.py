"""The errors that glassgrad raises on purpose."""


class UserError(ValueError):
    """Bad input. The message is one line that says what is wrong and what to do."""


class ShapeError(UserError):
    """An op was given shapes or dtypes that it cannot take."""


class TraceError(RuntimeError):
    """A compiled function did something that a replay could not repeat."""


def require(condition: object, reason: str) -> None:
    """Refuse an op's inputs. The engine adds the op's name, the shapes and the caller's line."""
    if not condition:
        raise ShapeError(reason)
