"""Telling whether C or Python made a call, and holding the two to the same outcome."""

import sys

import cudaaot


def python_frames(call):
    """The runtime's Python functions that run during a call."""
    seen = []
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code))
    try:
        call()
    finally:
        sys.setprofile(None)
    return [code.co_name for code in seen if "cudaaot/" in code.co_filename]


def in_c(call):
    """Make a call twice. The first may meet a kernel, a type or a stream that is new, and the second runs no Python."""
    call()
    frames = python_frames(call)
    assert frames == [], frames[:8]


class Tally:
    """Counts the calls that are valid, and those of them that ran no Python."""

    def __init__(self, driver):
        self.driver, self.valid, self.in_c, self.refused = driver, 0, 0, 0

    def compare(self, in_python, as_called):
        """Gives their common outcome: the driver's launches and tensor maps, or the refusal."""
        expected = self._outcome(in_python)  # first, since it teaches C about the types that it meets
        outcomes = []
        frames = python_frames(lambda: outcomes.append(self._outcome(as_called)))
        assert outcomes == [expected]
        if isinstance(expected, str):
            self.refused += 1
        else:
            self.valid += 1
            self.in_c += not frames
        return expected

    def _outcome(self, call):
        self.driver.calls()
        try:
            call()
        except cudaaot.Error as error:
            assert self.driver.launches() == []
            return str(error)
        calls = self.driver.calls("cuLaunchKernel", "cuLaunchKernelEx", "cuTensorMapEncodeTiled")
        return list(dict.fromkeys(map(tuple, calls)))  # a map is made again if C then declines

    def require(self, *, valid, refused):
        assert self.valid >= valid
        assert self.refused >= refused
        assert self.in_c >= 0.8 * self.valid, f"C took {self.in_c} of {self.valid}"
