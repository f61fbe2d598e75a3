import pytest

from tests.support.listings.drafts import settled, upload
from tests.support.programs import llama_server


@pytest.mark.engine
def test_a_real_image_goes_through_smolvlm_to_a_card(serve):
    flags = ("--ctx-size", 4096, "--parallel", 1, "--seed", 1, "--threads", 1)
    with llama_server(*flags, kind="vision") as server:
        vision = {"engine": "llama.cpp", "base_url": server.url, "image_tokens": 160}
        gateway = serve(deployments={"vision": vision}, drafts={"max_output_tokens": 120})
        upload(gateway, "dusk.png")
        (piece,) = settled(gateway, seconds=240)

    # This model writes poorly, so any verdict will do, as long as it is on a real answer.
    assert piece["status"] in ("valid", "invalid", "stopped"), piece["error"]
    assert piece["input_tokens"] > 400
    assert 5 < piece["output_tokens"] <= 120 * piece["attempts"]
    assert gateway.records()[0].components["images"] > 0
    assert f'data-status="{piece["status"]}"' in gateway.http.get("/drafts").text
