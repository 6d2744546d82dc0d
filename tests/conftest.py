from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="also run the slowest cases")
    parser.addoption(
        "--engine-path", action="append", default=[], type=Path, help="a folder with another dockerd or containerd"
    )
    parser.addoption("--containerd-store", action="store_true", help="give the engine the containerd image store")
