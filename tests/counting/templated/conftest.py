import pytest

from cabida.assets.tokenizers import load_tokenizer
from cabida.core.errors import ConfigError
from tests.support.needs import missing


@pytest.fixture(scope="session")
def smol():
    try:
        return load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    except ConfigError as error:
        missing(error.message)
