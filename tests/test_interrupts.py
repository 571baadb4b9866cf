import ctypes
import signal
import threading

import pytest

from minispec.common.interrupts import reliable_ctrl_c


@pytest.fixture(autouse=True)
def usual_handler():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def press():
    signal.raise_signal(signal.SIGINT)


def test_ctrl_c_in_a_callback_from_c_is_raised_by_the_end_of_the_block(capfd):
    with pytest.raises(KeyboardInterrupt), reliable_ctrl_c():
        ctypes.CFUNCTYPE(None)(press)()
    assert capfd.readouterr().err == ""


def test_ctrl_c_in_a_callback_from_c_stops_what_follows():
    went_on = False
    with pytest.raises(KeyboardInterrupt), reliable_ctrl_c():
        ctypes.CFUNCTYPE(None)(press)()
        for _ in range(3000):
            threading.Event().wait(0.01)
        went_on = True
    assert not went_on


def test_ctrl_c_that_became_another_exception_is_ctrl_c_again():
    with pytest.raises(KeyboardInterrupt), reliable_ctrl_c():
        try:
            press()
        except KeyboardInterrupt:
            raise RuntimeError("no compiled object yet") from None


def test_an_error_after_a_ctrl_c_that_an_inner_block_dealt_with_is_itself():
    with pytest.raises(ZeroDivisionError), reliable_ctrl_c():
        with pytest.raises(KeyboardInterrupt), reliable_ctrl_c():
            press()
        print(1 / 0)
