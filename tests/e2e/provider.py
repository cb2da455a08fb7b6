"""A scripted model provider, as tests reach no hosted one. Each call costs 30 tokens in and 12 out."""

import json

WORDS = ["Hello", " there"]


def event(data, named=True):
    return (f"event: {data['type']}\n" if named else "") + f"data: {json.dumps(data)}\n\n"


def chat(asked):
    usage = {"prompt_tokens": 30, "completion_tokens": 12, "total_tokens": 42}
    base = {"id": "c", "created": 1, "model": asked["model"]}
    message = {"role": "assistant", "content": "".join(WORDS)}
    whole = base | {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    chunks = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in WORDS]
    if asked.get("stream_options", {}).get("include_usage"):
        chunks = [*(chunk | {"usage": None} for chunk in chunks), {"choices": [], "usage": usage}]
    events = [event(base | {"object": "chat.completion.chunk"} | chunk, named=False) for chunk in chunks]
    return whole | {"usage": usage}, [*events, "data: [DONE]\n\n"]


def responses(asked):
    text = {"type": "output_text", "text": "".join(WORDS), "annotations": []}
    output = [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}]
    usage = {"input_tokens": 30, "input_tokens_details": {"cached_tokens": 20}, "output_tokens": 12, "total_tokens": 42}
    whole = {
        "id": "r",
        "object": "response",
        "created_at": 1,
        "model": asked["model"],
        "output": output,
        "usage": usage,
    }
    place = {"item_id": "m", "output_index": 0, "content_index": 0}
    return whole, [
        event({"type": "response.created", "response": whole | {"output": [], "usage": None}}),
        *(event({"type": "response.output_text.delta", "delta": word} | place) for word in WORDS),
        event({"type": "response.completed", "response": whole}),
    ]


def messages(asked):
    usage = {"input_tokens": 5, "cache_creation_input_tokens": 10, "cache_read_input_tokens": 15, "output_tokens": 12}
    whole = {"id": "m", "type": "message", "role": "assistant", "model": asked["model"], "usage": usage}
    return whole | {"content": [{"type": "text", "text": "".join(WORDS)}], "stop_reason": "end_turn"}, [
        event({"type": "message_start", "message": whole | {"content": [], "usage": usage | {"output_tokens": 1}}}),
        event({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        *(
            event({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}})
            for word in WORDS
        ),
        event({"type": "content_block_stop", "index": 0}),
        event({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 12}}),
        event({"type": "message_stop"}),
    ]


def provide(outside, pace=iter):
    """`pace` takes a stream's events, and yields those to send."""
    for path, script in {"/v1/chat/completions": chat, "/v1/responses": responses, "/v1/messages": messages}.items():

        def route(handler, request, script=script):
            whole, events = script(request.json)
            if request.json.get("stream"):
                handler.stream(pace(events))
            else:
                handler.reply(whole, openai_organization="the-operators")

        outside.routes[path] = route
