"""Runs Kapso and OpenEvolve with a real model, for the same dollars, on the three examples.

The key stays in this process, which forwards the tools' calls and counts what they cost.
"""

import argparse
import functools
import os
import shlex
import statistics
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import openai
from peers import CACHE
from quality import examples, installs, rehearsal
from quality.runs import PRICES
from quality.server import Json
from quality.tables import table
from quality.tools import Tool


def forwarding(base_url: str, key: str) -> Callable[[Json], Json]:
    client = openai.OpenAI(base_url=base_url, api_key=key, max_retries=5, timeout=1500)

    def complete(request: Json) -> Json:
        whole = {name: value for name, value in request.items() if not name.startswith("stream")}
        model, messages = whole.pop("model"), whole.pop("messages")
        response = client.chat.completions.create(model=model, messages=messages, extra_body=whole)
        return response.to_dict(warnings=False)

    return complete


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--model", help="the provider's name for it")
    add("--prices", type=float, nargs=2, metavar=("IN", "OUT"), help="dollars a million tokens")
    add("--dollars", type=float, required=True, help="for each tool, example and seed")
    add("--base-url", help="of an OpenAI-compatible provider (OpenAI's)")
    add("--key-env", help="the variable that holds the key (OPENAI_API_KEY, for OpenAI alone)")
    add("--seeds", type=int, default=1, help="runs for each tool and example (%(default)s)")
    add("--greedy", action="store_true", help="use OpenEvolve's greedy setting")
    add("--kapso", default=str(installs.OWN_KAPSO), help="a program or a revision (this checkout)")
    add("--options", default="", help="more options for its `evolve`, as --options='-s tree'")
    add("--scripted", action="store_true", help="try the set-up for free, with a scripted model")
    add("--cache", type=Path, default=CACHE, help="for the programs (%(default)s)")
    options = parser.parse_args()
    if not 0 < options.dollars < float("inf") or options.seeds < 1:
        parser.error("--dollars and --seeds must be above 0")
    if not options.scripted:
        if not options.model or not options.prices or not all(p > 0 for p in options.prices):
            parser.error("give --model and two --prices above 0, or --scripted")
        if options.base_url and not options.key_env:
            parser.error("--base-url needs --key-env, so that no key goes to the wrong host")
        options.key_env = options.key_env or "OPENAI_API_KEY"
        if not os.environ.get(options.key_env):
            parser.error(f"{options.key_env} holds no key")
    return options


def main() -> None:
    options = arguments()
    provider = examples.Provider(rehearsal.complete, "scripted", PRICES)
    if not options.scripted:
        url = options.base_url or "https://api.openai.com/v1"
        complete = forwarding(url, os.environ[options.key_env])
        provider = examples.Provider(complete, options.model, tuple(options.prices))
    cache, extra = options.cache.absolute(), tuple(shlex.split(options.options))
    tools: dict[str, Tool] = {
        "Kapso": replace(installs.kapso(cache, options.kapso), options=extra),
        "OpenEvolve": installs.openevolve(cache, options.greedy),
    }
    log = functools.partial(print, file=sys.stderr)
    count = len(tools) * len(examples.EXAMPLES) * options.seeds
    log(f"{count} runs: ${count * options.dollars:.2f}, and up to one more call in each.")
    rows = []
    for example in examples.EXAMPLES:
        for name, tool in tools.items():
            results = []
            for seed in range(options.seeds):
                try:
                    results.append(examples.run(tool, example, provider, options.dollars, seed))
                except openai.APIStatusError as error:
                    # Its message may quote the key.
                    sys.exit(f"The provider answered {error.status_code}.")
                except (openai.APIError, RuntimeError) as error:
                    sys.exit(str(error))
                log(f"{example}, {name}, seed {seed}: {results[-1]}")
            best = sorted(result.best for result in results)
            rows.append(
                [
                    example,
                    name,
                    f"{statistics.median(result.start for result in results):.4g}",
                    f"{statistics.median(best):.4g} ({best[0]:.4g} to {best[-1]:.4g})",
                    f"{statistics.fmean(result.calls for result in results):.0f}",
                    f"${statistics.fmean(result.dollars for result in results):.2f}",
                ]
            )
    caption = f"{provider.model}: the median score, with the least and the most. Higher is better."
    table(caption, ["Example", "Tool", "Start", "Best", "Calls", "Dollars"], rows)


if __name__ == "__main__":
    main()
