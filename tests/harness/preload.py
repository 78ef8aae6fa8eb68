"""What the processes under test would spend seconds importing."""

import gc
from importlib import import_module

import genai_prices

for module in (
    *("covey_cli.main", "covey_cli.process", "covey_api.server", "covey_api.pages.connect", "covey_workers.worker"),
    *("covey_workers.mcp.sources", "covey.store.postgres", "covey.store.sqlite", "alembic.command"),
    *("pydantic_ai.models.openai", "openai.resources", "httpx_aiohttp.httpx2.client", "celery.worker.consumer"),
    *("pydantic_ai.models.anthropic", "openai.resources.chat", "openai.resources.responses", "rich.progress"),
    *("covey.redis_signals", "covey_workers.models.posting"),
):
    import_module(module)
genai_prices.calc_price(genai_prices.Usage(input_tokens=1), "gpt-4o-mini")
gc.freeze()
