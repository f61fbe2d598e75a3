import codecs
from datetime import date

from cabida.reverify.proposal import Proposal


def test_a_proposal_saved_again_on_windows_reads_the_same(tmp_path):
    path, texts = tmp_path / "proposal.json", {"original": "a\r\n", "revised": "é\r\n"}
    proposal = Proposal(contract="r.md", made=date(2026, 1, 2), sources=(), reviews=(), **texts)
    proposal.save(path)

    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))

    assert Proposal.load(path) == proposal
