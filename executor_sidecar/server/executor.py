"""The Executor service, and the parts that its streams share."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import grpc
from msgspec import to_builtins

from executor_sidecar.server.admission import Admission
from executor_sidecar.server.conversation import Conversation
from executor_sidecar.server.endings import OomKills
from executor_sidecar.server.logs import Log
from executor_sidecar.server.monitor import Monitor
from executor_sidecar.server.pool import Pool
from executor_sidecar.wire import executor_pb2 as pb
from executor_sidecar.wire.executor_pb2_grpc import ExecutorServicer

if TYPE_CHECKING:
    from executor_sidecar.server.libraries import LibraryCache
    from executor_sidecar.settings.executor import ExecutorSettings


class Executor(ExecutorServicer):
    def __init__(self, settings: ExecutorSettings, pool: Pool) -> None:
        self.settings = settings
        self.pool = pool
        self.log = Log(settings.log_level)
        self.admission = Admission(settings, pool.plan.directory)
        self.monitor = Monitor(settings, confined=pool.plan.confined)
        self.oom_kills = OomKills()
        self._libraries: LibraryCache | None = None
        self._lock = threading.Lock()

    @property
    def libraries(self) -> LibraryCache:
        from executor_sidecar.server.libraries import LibraryCache  # On use, to keep start-up short.

        with self._lock:
            if self._libraries is None:
                directory = self.settings.library_cache_dir or os.path.join(self.pool.plan.directory, "libraries")
                self._libraries = LibraryCache(str(directory), self.settings.max_library_cache_bytes)
            return self._libraries

    def Run(self, requests: Iterator[pb.HostMessage], context: grpc.ServicerContext) -> Iterator[pb.ExecutorMessage]:
        return Conversation(self, requests, context).messages()

    def Describe(self, request: pb.DescribeRequest, context: grpc.ServicerContext) -> pb.Description:
        from executor_sidecar.server.description import describe_python

        plan = self.pool.plan
        answer = pb.Description(
            javascript=bool(self.pool.node),
            landlock_abi=plan.landlock_abi,
            seccomp=plan.confined,
            load=self.admission.load(),
        )
        answer.load.warm_workers = self.pool.warm_workers
        answer.MergeFrom(pb.Description(**to_builtins(describe_python())))
        return answer
