import pytest

from cabida.store.database import Database
from cabida.store.ledger import Ledger


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.database)])
def ledger(request, tmp_path):
    sqlite = request.param == "sqlite"
    address = f"sqlite:///{tmp_path}/x.db" if sqlite else None
    opened = Ledger(Database(address or request.getfixturevalue("postgres").database()))
    yield opened
    opened.database.close()
