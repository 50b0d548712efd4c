"""What the fork server loads once, for every process that it starts."""

import gc
from importlib import import_module

MODULES = (
    "tests.faults.clock",  # first, since a module may keep its own `time.time`
    "streamrec.service.runner",
    "streamrec.service.articles",
    "streamrec.service.encoder",
    "streamrec.nrms.hub",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.bert.modeling_bert",
)

for name in MODULES:
    import_module(name)
import_module("streamrec.cli").build_command()
import_module("streamrec.ranking.warmup").main()
gc.freeze()
