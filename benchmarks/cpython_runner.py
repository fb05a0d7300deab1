"""Runs one module of CPython's tests. The same text runs plain and confined, with `name` and `left_out` as globals.

It appends a JSON line to results.jsonl as each test begins and ends, so that a crash loses only one test.
"""

import contextlib
import faulthandler
import importlib
import json
import os
import sys
import unittest

from test import support
from test.support import socket_helper

SECONDS_A_TEST = 90
# Audit events that show a test to need something that a script isn't given.
EVENTS = {
    "subprocess.Popen": "processes",
    "os.exec": "processes",
    "os.fork": "processes",
    "os.forkpty": "processes",
    "os.posix_spawn": "processes",
    "os.system": "processes",
    "socket.bind": "sockets",
    "socket.connect": "sockets",
    "socket.getaddrinfo": "sockets",
}


class Recorder(unittest.TestResult):
    def __init__(self, log):
        super().__init__()
        self.log = log
        self.needs = set()
        self.verdict = ("passed", "")

    def audit(self, event, arguments):
        if need := EVENTS.get(event):
            self.needs.add(need)

    def write(self, test, outcome, detail=""):
        os.write(self.log, json.dumps([test, outcome, detail[-3000:], sorted(self.needs)]).encode() + b"\n")

    def startTest(self, test):
        self.verdict = ("passed", "")
        self.write(test.id(), "crashed")
        faulthandler.dump_traceback_later(SECONDS_A_TEST, exit=True, file=sys.__stderr__)

    def stopTest(self, test):
        faulthandler.cancel_dump_traceback_later()
        self.write(test.id(), *self.verdict)
        self.needs.clear()

    def addError(self, test, error):
        self.verdict = ("failed", self._exc_info_to_string(error, test))

    addFailure = addError

    def addSubTest(self, test, subtest, error):
        if error:
            self.addError(test, error)

    def addSkip(self, test, reason):
        if not hasattr(test, "test_case"):  # One skipped subtest doesn't skip the test.
            self.verdict = ("skipped", reason)


def each_test(suite):
    for item in suite:
        yield from each_test(item) if isinstance(item, unittest.TestSuite) else [item]


def run(name, left_out):
    support.use_resources, support.verbose = [], 0  # No network, and nothing that takes minutes or gigabytes.
    socket_helper._bind_nix_socket_error = False  # Else importing a module of tests tries a socket, and fails whole.
    recorder = Recorder(os.open("results.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND))
    sys.addaudithook(recorder.audit)
    os.mkdir("scratch")
    with contextlib.chdir("scratch"):
        tests = each_test(unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(name)))
        recorder.needs.clear()
        unittest.TestSuite(test for test in tests if test.id() not in left_out).run(recorder)
    recorder.write("", "ended")


run(name, set(left_out))  # noqa: F821
