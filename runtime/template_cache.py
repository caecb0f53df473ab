"""Compiled templates on disk: compiling them takes a tenth of a warm start."""

import marshal
import sys

import jinja2
from jinja2.bccache import Bucket

from dynamic_fusion.runtime import cache


class TemplateCache(jinja2.BytecodeCache):
    """Entries are Python bytecode, as in a .pyc file. Jinja's own caches would add a pickle to each."""

    def load_bytecode(self, bucket: Bucket) -> None:
        if data := cache.read(*_key(bucket), section="templates"):
            bucket.code = marshal.loads(data)

    def dump_bytecode(self, bucket: Bucket) -> None:
        cache.write(marshal.dumps(bucket.code), *_key(bucket), section="templates")


def _key(bucket: Bucket) -> tuple[str, ...]:
    return bucket.key, bucket.checksum, sys.version, jinja2.__version__
