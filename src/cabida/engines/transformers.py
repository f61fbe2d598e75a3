from cabida.engines.generic import Engine


class Transformers(Engine):
    name = "transformers"
    base_url = "http://127.0.0.1:8000/v1"
    self_hosted = True
    structured_output = False
    tells_facts = False
    renders_as_we_do = True
    tool_choices = "auto"


ENGINE = Transformers()
