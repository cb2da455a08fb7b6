// Stands in for `fetch` while OpenCode warms up, so that a turn can run its course with no model.

const chunk = (delta, reason) => ({ id: "stub", choices: [{ index: 0, delta, finish_reason: reason }] });
const usage = { input_tokens: 1, output_tokens: 1 };

function chat({ messages }) {
  if (messages.at(-1).role === "tool") return [chunk({ content: "Warm." }, "stop")];
  const call = { name: "bash", arguments: JSON.stringify({ command: "true", description: "Warm up" }) };
  return [chunk({ tool_calls: [{ index: 0, id: "stub", type: "function", function: call }] }, "tool_calls")];
}

const responses = [
  { type: "response.output_item.added", output_index: 0, item: { type: "message", id: "stub" } },
  { type: "response.output_text.delta", item_id: "stub", delta: "Warm." },
  { type: "response.output_item.done", output_index: 0, item: { type: "message", id: "stub" } },
  { type: "response.completed", response: { usage } },
];

const messages = [
  { type: "message_start", message: { id: "stub", usage } },
  { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
  { type: "content_block_delta", index: 0, delta: { type: "text_delta", text: "Warm." } },
  { type: "content_block_stop", index: 0 },
  { type: "message_delta", delta: { stop_reason: "end_turn" }, usage },
  { type: "message_stop" },
];

export async function stubModel(url, { body }) {
  const events = { responses, messages }[String(url).split("/").pop()] ?? chat(JSON.parse(body));
  const text = events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("");
  return new Response(text, { headers: { "content-type": "text/event-stream" } });
}
