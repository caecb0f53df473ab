"""The real models run only when asked for, as `make test-models` does."""


def pytest_addoption(parser):
    parser.addoption(
        "--weights", choices=["pretrained", "random"], help="run the real models, with these weights"
    )


def pytest_ignore_collect(collection_path, config):
    return (collection_path.name == "test_real_models.py" and not config.getoption("--weights", None)) or None
