from pipeline.models.registry import resolve_auto_settings
from tests.networks import configured


def test_the_network_grows_with_the_data_unless_it_is_given_a_size():
    def sizes(*overrides):
        models = [
            resolve_auto_settings(configured(*overrides).model, "layout", graphs)
            for graphs in (4, 30, 535)
        ]
        return [model["width"] for model in models]

    assert sizes() == [48, 64, 96] and sizes("model.width=8") == [8] * 3
