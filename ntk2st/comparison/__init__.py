"""The command ``ntk2st test``: read two samples, test them, and say what was found."""
