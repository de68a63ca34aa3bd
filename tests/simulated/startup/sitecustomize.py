"""Python imports this as it starts, since `tests.simulated.environment` puts it on the path."""

import os

from tests.simulated import COUNTS_VARIABLE, KIND_VARIABLE

if __name__ == "sitecustomize" and KIND_VARIABLE in os.environ:
    from tests.simulated.machine import install

    install(os.environ[KIND_VARIABLE], os.environ.get(COUNTS_VARIABLE))
