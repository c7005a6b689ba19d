"""A lit format that runs each random sweep as several tests, each on a part of the seeds."""

import copy

import lit.formats
import lit.Test


class Shard(lit.Test.Test):
    def getFullName(self):
        return f"{super().getFullName()} [{self.config.environment['QNT_SHARD']}]"


class ShardedTests(lit.formats.ShTest):
    def __init__(self, count):
        super().__init__()
        self.count = count

    def getTestsForPath(self, suite, path, lit_config, config):
        if not (path[-1].startswith("sweep-") and path[-1].endswith(".py")):
            yield from super().getTestsForPath(suite, path, lit_config, config)
            return
        for index in range(self.count):
            own = copy.copy(config)
            own.environment = config.environment | {"QNT_SHARD": f"{index + 1}/{self.count}"}
            yield Shard(suite, path, own)
