"""What Coney promises its users, as black-box tests. Each holds on one node and on three."""
import pytest


@pytest.fixture(params=["one_node", "three_nodes"])
def broker(request):
    if request.param == "one_node":
        return request.getfixturevalue("lone_broker")
    return request.getfixturevalue("cluster")[0]
