"""A fixture for what vidcap logs. `caplog` misses it once a command has set the logger up."""

import logging

import pytest


@pytest.fixture
def logged():
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("vidcap")
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield messages
    logger.removeHandler(handler)
    logger.setLevel(level)
