from tests.infer.conftest import batches  # noqa: F401
