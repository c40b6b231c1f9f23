"""A model on loopback that makes the calls of a script, one a turn, in each vendor's protocol."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(ThreadingHTTPServer):
    def __init__(self, calls):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.requests = list(calls), []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def heard(self):
        """The conversation as the agent last sent it, with every tool's result."""
        last = self.requests[-1]
        return json.dumps(last.get("messages") or last.get("input") or last["contents"])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        speak = next((f for word, f in _PROTOCOLS.items() if word in self.path), None)
        if speak is None or "count_tokens" in self.path:
            return self.send_error(404)
        call = None
        if request.get("tools"):  # without tools, it only wants a title or a summary
            self.server.requests.append(request)
            call = self.server.calls.pop(0) if self.server.calls else None
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in speak(call, uuid.uuid4().hex):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        return None

    def log_message(self, *_):
        pass


def _anthropic(call, id):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{id}", "role": "assistant", "model": "m", "content": [], "usage": usage}
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{id}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    yield {"type": "message_start", "message": message | {"type": "message"}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def _responses(call, id):
    text = [{"type": "output_text", "text": "done"}]
    item = {"type": "message", "role": "assistant", "id": f"msg_{id}", "content": text}
    if call and isinstance(call[1], str):
        item = {"type": "custom_tool_call", "call_id": id, "name": call[0], "input": call[1]}
    elif call:
        arguments = json.dumps(call[1])
        item = {"type": "function_call", "call_id": id, "name": call[0], "arguments": arguments}
    yield {"type": "response.created", "response": {"id": id}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": id}}


def _chat(call, id):
    delta = {"role": "assistant", "content": "done"}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        made = {"index": 0, "id": id, "type": "function", "function": function}
        delta = {"role": "assistant", "tool_calls": [made]}
    chunk = {"id": id, "object": "chat.completion.chunk", "created": 1, "model": "m"}
    finish = "tool_calls" if call else "stop"
    yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def _gemini(call, id):
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "done"}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


_PROTOCOLS = {
    "/messages": _anthropic,
    "/responses": _responses,
    "/chat/completions": _chat,
    ":streamGenerateContent": _gemini,
}
