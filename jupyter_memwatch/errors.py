"""The one error that users are meant to see."""


class Refusal(Exception):
    """Nothing was changed. The message gives the cause and the next step."""
