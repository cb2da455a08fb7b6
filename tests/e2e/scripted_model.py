"""A model server that does as each prompt says, in the three formats that OpenCode speaks.

A prompt is a JSON list of steps, of which each call takes the next:
    {"tool": NAME, ...}  calls that tool with the other members
    {"say": TEXT}        answers
    {"status": CODE}     fails, and asks for a `wait` of so many milliseconds
    {"cut": true}        starts an answer, and ends the stream
    {"hang": true}       starts an answer, and goes on with it until the test signals or a minute is up
After the last step it answers with the last tool's result. Any other prompt gets "Hello.". Each call costs 42 tokens.
"""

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
    for item in asked.get("messages") or asked["input"]:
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
        text = WORDED.get(text, text)
        steps = json.loads(text) if text.startswith("[") else [{"say": "Hello."}]
        return dict(steps[len(results)]) if len(results) < len(steps) else {"say": results[0]}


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
    item = {"id": call, "type": "message"}
    if tool:
        item |= {"type": "function_call", "call_id": call, "name": tool, "arguments": arguments, "status": "completed"}
    yield event({"type": "response.output_item.added", "output_index": 0, "item": item})
    for word in words:
        yield event({"type": "response.output_text.delta", "item_id": call, "delta": word})
    yield event({"type": "response.output_item.done", "output_index": 0, "item": item})
    yield event({"type": "response.completed", "response": {"usage": USAGE}})


def messages(words, tool, arguments, call):
    block = {"type": "tool_use", "id": call, "name": tool, "input": {}} if tool else {"type": "text", "text": ""}
    yield event({"type": "message_start", "message": {"id": "m", "usage": USAGE}})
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
    def dawdle():
        yield "Thinking"
        for _ in range(600):
            if not outside.signals.empty():
                return outside.signals.get()
            time.sleep(0.1)
            yield "."

    for path, speak in {"/v1/chat/completions": chat, "/v1/responses": responses, "/v1/messages": messages}.items():

        def route(handler, request, speak=speak):
            step = next_step(request.json)
            if "status" in step:
                error = {"type": "error", "error": {"type": "api_error", "message": "scripted failure"}}
                return handler.reply(error, step["status"], retry_after_ms=step.get("wait", 10))
            tool, text = step.pop("tool", None), step.get("say", "")
            words = dawdle() if "hang" in step else filter(None, [text[:3], text[3:]])
            events = speak(words, tool, json.dumps(step), f"call_{len(outside.requests)}")
            handler.stream([next(events)] if "cut" in step else events)

        outside.routes[path] = route
