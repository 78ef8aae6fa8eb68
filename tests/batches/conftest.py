import pytest


@pytest.fixture
def model(model):
    model.script = lambda request: f"re: {request.prompt}"
    return model
