import pytest

from tests.projects import run_stages, set_params
from tests.serve.asking import ask
from valle import ValleError
from valle.pipeline import paths


def test_each_request_chooses_its_adapter(serve, project, trained):
    start = {"train.warm_start.from": str(trained / paths.MODEL), "train.learning_rate": 0.02}
    set_params(start | {"model.lora.rank": 2})
    run_stages("train")
    client = serve(adapters={"ana": str(paths.ADAPTER)})
    assert client.get("/v1/adapters").json()["data"] == [{"id": "ana", "fits_served_model": True}]
    plain, tuned, again = (ask(client, adapter=name).content for name in (None, "ana", None))
    assert plain == again != tuned == ask(serve(str(paths.MODEL))).content
    assert ask(client, adapter=str(paths.ADAPTER)).status_code == 404
    with pytest.raises(ValleError, match="is for the model"):
        serve(str(paths.MODEL), adapters={"ana": str(paths.ADAPTER)})
