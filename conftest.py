import os

pytest_plugins = ["pytester"]

# The gate and pytest act differently under CI. These go before any fixture can copy them, so
# that the tests mean the same everywhere.
for name in list(os.environ):
    if name in ("CI", "BUILD_NUMBER") or name.startswith("GITHUB_"):
        del os.environ[name]
