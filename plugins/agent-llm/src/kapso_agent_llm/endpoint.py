"""Talks to an OpenAI-compatible endpoint, and counts what that uses."""

import time
from typing import TYPE_CHECKING, Any

import kapso
from kapso import AgentResult, Usage
from kapso_agent_llm.completions import Answer, answer_in, error_in, usage_in, was_truncated
from kapso_agent_llm.params import Params
from kapso_agent_llm.refusals import refused, truncated
from kapso_plugin_support.faults import Mend, cause_of, refusal
from kapso_plugin_support.replies import parse_json
from kapso_plugin_support.results import mask

if TYPE_CHECKING:
    import openai

_LONGEST_PAUSE = 2.0


class Failure(Exception):
    """Ends a call with `result`."""

    def __init__(self, result: AgentResult | str) -> None:
        self.result = AgentResult(error=result) if isinstance(result, str) else result


class Endpoint:
    """The requests of one call. `known_to_work` says that the address has answered before."""

    def __init__(self, params: Params, known_to_work: bool) -> None:
        self._params = params
        self.known_to_work = known_to_work
        self.usage = Usage(cost=0)

    @property
    def secrets(self) -> list[str]:
        return [key] if len(key := self._params.key) >= 8 else []

    def redact(self, text: str) -> str:
        return mask(text, self.secrets)

    async def ask(self, messages: list[Any], may_retry: bool = True) -> Answer:
        """Get the next reply, or raise Failure. All but one short wait is left to the kernel."""
        import asyncio

        params, response = self._params, await self._post(messages)
        self.known_to_work = True
        if (body := parse_json(response.content)) is None:
            body = response.text
        if response.is_success and not error_in(body) and (answer := answer_in(body)):
            self._count(used := usage_in(body, params.prices))
            if was_truncated(messages, body):
                raise Failure(truncated(params, used.input_tokens))
            return answer
        result = refused(params, response.status_code, body, response.headers)
        used = usage_in(body, params.prices)
        if used != Usage() or (response.is_success and result.failure == "failed"):
            self._count(used)
        elif may_retry and result.failure in ("outage", "rate_limited"):
            pause = result.retry_at - time.time() if result.retry_at else 0.5
            if pause <= _LONGEST_PAUSE and response.headers.get("x-should-retry") != "false":
                await asyncio.sleep(pause)
                return await self.ask(messages, may_retry=False)
        raise Failure(result)

    def _client(self) -> "openai.AsyncOpenAI":
        import openai

        params = self._params
        try:
            client = openai.AsyncOpenAI(
                base_url=params.base_url,
                api_key=params.key or "unused",
                timeout=openai.Timeout(None, connect=20),
                max_retries=0,
            )
        except (ImportError, ValueError, OSError) as error:
            message = (
                f"No connection can be set up: {str(error).rstrip('.')}. Check ALL_PROXY, "
                "HTTPS_PROXY and SSL_CERT_FILE. A SOCKS proxy needs `pip install socksio` where "
                "Kapso is installed."
            )
            raise Failure(AgentResult(error=message, failure="unavailable")) from None
        if not params.is_openai:
            client.organization = client.project = None
        return client

    async def _post(self, messages: list[Any]) -> Any:
        """The HTTP response, whatever its status."""
        import openai

        params = self._params
        try:
            async with self._client() as client:
                raw = await client.chat.completions.with_raw_response.create(
                    model=params.model, messages=messages, extra_body=dict(params.options)
                )
            return raw.http_response
        except openai.APIStatusError as error:
            return error.response
        except openai.APIConnectionError as error:
            raise Failure(self._no_answer(error.__cause__ or error)) from None

    def _no_answer(self, error: BaseException) -> AgentResult:
        kind = type(error).__name__
        message = f"{self._params.base_url} did not answer: {str(error) or kind}"
        if kind not in ("ConnectError", "ConnectTimeout", "ProxyError"):
            self._count(Usage())  # the request may have arrived, and been billed
            return refusal(message, "outage", {})
        if cause_of(str(error)) == "certificate":
            return refusal(message, "certificate", {})
        mend = "Start the server, or mend the agent's `base_url`."
        if self.known_to_work:
            return refusal(message, "unreachable", {"unreachable": Mend(mend)})
        return AgentResult(error=f"{message.rstrip('.')}. {mend}", failure="unavailable")

    def _count(self, used: Usage) -> None:
        so_far = self.usage
        self.usage = Usage(
            None if used.cost is None or so_far.cost is None else so_far.cost + used.cost,
            so_far.input_tokens + used.input_tokens,
            so_far.output_tokens + used.output_tokens,
        )
        kapso.current_step().report(self.usage)
