"""Expecting errors and warnings."""

import contextlib
import warnings

import qnt


@contextlib.contextmanager
def raises(message, kind=qnt.Error):
    try:
        yield
    except kind as error:
        assert message in str(error), error
    else:
        raise AssertionError(f"no error: {message}")


@contextlib.contextmanager
def warns(*messages):
    """Each message is part of some warning. With no messages, there must be no warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    text = "\n".join(str(w.message) for w in caught if w.category is UserWarning)
    assert all(message in text for message in messages) and bool(text) == bool(messages), text
