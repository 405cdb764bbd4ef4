"""Your own loop on the OpenAI SDK, with hostcore's model, login, tools and policy.

python openai_loop.py "What is 2 + 3?" [ENDPOINT/MODEL]
"""

import json
import sys

from openai import OpenAI, omit

from hostcore import Env, HostcoreError, ToolContext


def main(prompt: str, selector: str | None = None) -> None:
    with Env.open_sync(".") as env:
        env.models_ready()
        connection = env.connection(selector)
        if connection.protocol not in ("openai", "ollama"):
            sys.exit(f"{connection.endpoint} does not speak OpenAI's protocol.")
        client = OpenAI(
            base_url=connection.url + ("/v1" if connection.protocol == "ollama" else ""),
            api_key="unused",  # The HTTP client signs each request.
            http_client=connection.http_client(sync=True),
        )
        pair = f"{connection.endpoint}/{connection.model}"
        # This loop asks nobody before a call, so it takes the read-only tools alone.
        context = ToolContext(from_model=True, safe=True, selector=pair)
        system = "\n\n".join([*env.system_prompt(), env.skill_catalog()])
        messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]

        for _ in range(20):
            tools = [tool.export("openai") for tool in env.tools(context=context).values()]
            completion = client.chat.completions.create(
                model=connection.model, messages=messages, tools=tools or omit
            )
            reply = completion.choices[0].message
            if not reply.tool_calls:
                print(reply.content)
                return
            messages.append(reply.to_dict())
            for call in reply.tool_calls:
                try:
                    args = json.loads(call.function.arguments or "{}")
                    result = env.tool_call(call.function.name, args, context, as_result=True)
                except (HostcoreError, json.JSONDecodeError) as error:
                    result = env.tool_result(str(error))
                messages.append(result.export("openai", call.id))
        sys.exit("No answer after 20 requests.")


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
