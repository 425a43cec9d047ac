"""A PortSet routes items by type."""

import pytest
from support import TEST_TIMEOUT, InjectedError, do_nothing, drain

import ccrcore as ccr


def test_an_item_goes_to_the_nearest_class_in_its_mro():
    ports, error = ccr.PortSet(object, int, Exception, LookupError), KeyError()
    for item in (1, True, error, None):
        ports.post(item)
    assert [drain(port) for port in ports] == [[None], [1, True], [], [error]]
    assert ports[int] is ports.port_for(5)


@pytest.mark.parametrize("method", ["post", "try_post", "send", "ask"])
def test_an_item_of_an_unlisted_type_is_rejected(method):
    with pytest.raises(TypeError, match="str"):
        getattr(ccr.PortSet(int, Exception), method)("text")


@pytest.mark.parametrize(("item", "expected"), [(-1, (0, 1)), (InjectedError("boom"), (1, "boom"))])
def test_choice_runs_the_handler_for_the_type_of_the_item(wait_mode, item, expected):
    ports = ccr.PortSet(int, Exception)
    wait = wait_mode.start_pending(ports.choice(abs, str))
    ports.post(item)
    assert wait.result() == expected


def test_close_closes_every_port():
    ports = ccr.PortSet(int, str, capacity=1)
    assert [ports.try_post(item) for item in "ab"] == [True, False]
    ports.close()
    assert ports.choice().wait(TEST_TIMEOUT) == (1, "a")
    with pytest.raises(ccr.Closed):
        ports.choice().wait(TEST_TIMEOUT)


@pytest.mark.parametrize(
    ("invalid_call", "error"),
    [
        (ccr.PortSet, ValueError),
        (lambda: ccr.PortSet(int, int), ValueError),
        (lambda: ccr.PortSet(1), TypeError),
        (lambda: ccr.PortSet(int)[str], KeyError),
        (lambda: ccr.PortSet(int, str).choice(do_nothing), TypeError),
        (lambda: ccr.PortSet(int, str).choice(do_nothing, 1), TypeError),
    ],
)
def test_invalid_arguments_are_rejected(invalid_call, error):
    with pytest.raises(error, match=r"PortSet|handler"):
        invalid_call()
