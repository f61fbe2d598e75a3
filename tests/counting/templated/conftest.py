import pytest

from cabida.core.errors import ConfigError
from cabida.tokenizers.loader import load_tokenizer
from tests.support.needs import missing


@pytest.fixture(scope="session")
def smol():
    try:
        return load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    except ConfigError as error:
        missing(error.message)
