"""A model server that does as each prompt says, in the four formats that agents speak.

A prompt is a JSON list of steps, of which each call takes the next:
    {"tool": NAME, ...}  calls that tool with the other members
    {"say": TEXT}        answers
    {"status": CODE}     fails, and asks for a `wait` of so many milliseconds
    {"cut": true}        starts an answer, and ends the stream
    {"hang": true}       starts an answer, and goes on with it until the test signals or a minute is up
After the last step it answers with the last tool's result. Any other prompt gets "Hello.". Each call costs 42 tokens.
"""

import itertools
import json
import time

from provider import event

USAGE = {"input_tokens": 30, "output_tokens": 12}
WORDED = {}


def script(*steps):
    return json.dumps(steps)


def worded(prompt, *steps):
    """A prompt in plain words that stands for these steps."""
    WORDED[prompt] = script(*steps)
    return prompt


def bash(command):
    return {"tool": "bash", "command": command, "description": "A step"}


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def history(asked):
    """What the user and the tools have said, in order, each with its kind."""
    for part in [part for item in asked.get("contents", []) if item["role"] == "user" for part in item["parts"]]:
        result = part.get("functionResponse", {}).get("response")
        yield ("prompt", part["text"]) if "text" in part else ("result", result.get("output") or result.get("error"))
    for item in asked.get("messages") or asked.get("input", []):
        if item.get("role") == "tool" or item.get("type") == "function_call_output":
            yield "result", text_of(item.get("output") or item.get("content"))
        elif item.get("role") == "user":
            for part in [{"text": item["content"]}] if isinstance(item["content"], str) else item["content"]:
                yield ("prompt", part["text"]) if "text" in part else ("result", text_of(part["content"]))


def next_step(asked):
    results = []
    for kind, text in reversed(list(history(asked))):
        if kind == "result":
            results.append(text)
            continue
        if text.lstrip().startswith("<"):
            continue  # The agent's own reminder to the model.
        text = WORDED.get(text.strip(), text)
        steps = json.loads(text) if text.startswith('[{"') else [{"say": "Hello."}]
        return dict(steps[len(results)]) if len(results) < len(steps) else {"say": results[0]}
    return {"say": "Hello."}


def chat(words, tool, arguments, call):
    def chunk(delta, reason=None):
        return event({"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}, named=False)

    for word in words:
        yield chunk({"content": word})
    if tool:
        function = {"name": tool, "arguments": arguments}
        yield chunk({"tool_calls": [{"index": 0, "id": call, "type": "function", "function": function}]})
    yield chunk({}, "tool_calls" if tool else "stop")
    yield event({"choices": [], "usage": {"prompt_tokens": 30, "completion_tokens": 12}}, named=False)
    yield "data: [DONE]\n\n"


def responses(words, tool, arguments, call):
    item = {"id": call, "type": "message", "role": "assistant", "content": []}
    if tool:
        namespace, _, name = tool.rpartition(".")
        item = {"id": call, "type": "function_call", "call_id": call, "name": name, "arguments": arguments}
        item |= {"status": "completed"} | ({"namespace": namespace} if namespace else {})
    yield event({"type": "response.output_item.added", "output_index": 0, "item": item})
    text = ""
    for word in words:
        text += word
        yield event({"type": "response.output_text.delta", "item_id": call, "delta": word})
    if not tool:
        item["content"] = [{"type": "output_text", "text": text}]
    yield event({"type": "response.output_item.done", "output_index": 0, "item": item})
    yield event({"type": "response.completed", "response": {"id": call, "usage": USAGE | {"total_tokens": 42}}})


def contents(words, tool, arguments, _call):
    def chunk(part, **more):
        usage = {"promptTokenCount": 30} | ({"candidatesTokenCount": 12, "totalTokenCount": 42} if more else {})
        candidate = {"content": {"role": "model", "parts": [part]}} | more
        return event({"candidates": [candidate], "usageMetadata": usage}, named=False)

    for word in words:
        yield chunk({"text": word})
    yield chunk(
        {"functionCall": {"name": tool, "args": json.loads(arguments)}} if tool else {"text": ""}, finishReason="STOP"
    )


def messages(words, tool, arguments, call):
    block = {"type": "tool_use", "id": call, "name": tool, "input": {}} if tool else {"type": "text", "text": ""}
    yield event({"type": "message_start", "message": {"id": call, "role": "assistant", "content": [], "usage": USAGE}})
    yield event({"type": "content_block_start", "index": 0, "content_block": block})
    for word in words:
        yield event({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}})
    if tool:
        yield event(
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "input_json_delta", "partial_json": arguments},
            }
        )
    yield event({"type": "content_block_stop", "index": 0})
    yield event({"type": "message_delta", "delta": {"stop_reason": "tool_use" if tool else "end_turn"}, "usage": USAGE})
    yield event({"type": "message_stop"})


def provide(outside):
    calls = itertools.count(1)

    def dawdle():
        yield "Thinking"
        for _ in range(600):
            if not outside.signals.empty():
                return outside.signals.get()
            time.sleep(0.1)
            yield "."

    formats = {"/v1/chat/completions": chat, "/v1/responses": responses, "/v1/messages": messages}
    for path, speak in (formats | {"/v1beta/models/": contents}).items():

        def route(handler, request, speak=speak):
            step = next_step(request.json)
            if "status" in step:
                error = {"type": "error", "error": {"type": "api_error", "message": "scripted failure"}}
                return handler.reply(error, step["status"], retry_after_ms=step.get("wait", 10))
            tool, text = step.pop("tool", None), step.get("say", "")
            words = dawdle() if "hang" in step else filter(None, [text[:3], text[3:]])
            events = speak(words, tool, json.dumps(step), f"call_{next(calls)}")
            handler.stream([next(events)] if "cut" in step else events)

        outside.routes[path] = route
