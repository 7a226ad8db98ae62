"""Messages by their codes, so that no test depends on their words."""


def codes(holder, level=None):
    """The codes of the messages of some data, an evaluation or a prediction."""
    return [message.code for message in holder.messages if level in (None, message.level)]


def message(holder, code):
    """Its one message with this code."""
    (found,) = [each for each in holder.messages if each.code == code]
    return found


def logged(caplog, code=None):
    """The codes that were logged, or the texts that were logged under one code."""
    records = [record for record in caplog.records if hasattr(record, "code")]
    if code is None:
        return [record.code for record in records]
    return [record.getMessage() for record in records if record.code == code]
