"""Use a language model as the labeler, through an OpenAI-compatible Chat Completions API.

By default a local mock server responds, so the example runs offline. To use a real service:

    export LLM_API_KEY=...
    python examples/llm_labeler.py --url https://HOST/v1/chat/completions --model NAME

The data is model-labeled, so the bound applies to disagreement with the language model.
"""

import argparse
import itertools
import json
import os
import threading
import urllib.request
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from skactive import IWALSigmaClassifier, Oracle

REQUEST_TIMEOUT_SECONDS = 60
PHRASES_BY_TOPIC = {
    "billing": [
        "my invoice is wrong",
        "I was charged twice",
        "the refund has not come",
        "my card was declined",
    ],
    "delivery": [
        "the parcel is late",
        "tracking shows nothing",
        "the courier went elsewhere",
        "the box came crushed",
    ],
    "account": [
        "my password fails",
        "I am locked out",
        "the login code expired",
        "my profile is gone",
    ],
}
OPENINGS = [
    "Hello,",
    "Hi team,",
    "Urgent:",
    "Good morning,",
    "Sorry to bother you, but",
    "Once again",
]
CLOSINGS = [
    "Please help.",
    "Thanks.",
    "What now?",
    "Call me.",
    "This is the third time.",
    "Any news?",
]


def make_tickets():
    """Return synthetic support tickets."""
    phrases = itertools.chain.from_iterable(PHRASES_BY_TOPIC.values())
    combinations = itertools.product(OPENINGS, phrases, CLOSINGS)
    return [f"{opening} {phrase}. {closing}" for opening, phrase, closing in combinations]


def find_topic(ticket):
    """Return the topic whose phrase occurs in ``ticket``, or "unsure"."""
    for topic, phrases in PHRASES_BY_TOPIC.items():
        if any(phrase in ticket for phrase in phrases):
            return topic
    return "unsure"


class MockChatHandler(BaseHTTPRequestHandler):
    """Respond like a chat model, with Markdown formatting and periodic failures."""

    # Each failure occurs once per this many requests.
    INVALID_RESPONSE_INTERVAL = 23
    RATE_LIMIT_INTERVAL = 29
    REFUSAL_INTERVAL = 37
    CONTENT_FILTER_INTERVAL = 41

    request_counter = itertools.count(1)

    def do_POST(self):
        """Respond to one chat completion request."""
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request_number = next(self.request_counter)
        if request_number % self.RATE_LIMIT_INTERVAL == 0:
            body = {"error": {"code": "rate_limit_exceeded"}}
            self.send_json(HTTPStatus.TOO_MANY_REQUESTS, body, {"Retry-After": "1"})
            return

        topic = find_topic(request["messages"][-1]["content"])
        message = {"content": f" **{topic.title()}**\n", "refusal": None}
        finish_reason = "stop"
        if request_number % self.INVALID_RESPONSE_INTERVAL == 0:
            message["content"] = "Sure! Let me think about this ticket."
        if request_number % self.REFUSAL_INTERVAL == 0:
            message = {"content": None, "refusal": "I can't help with that."}
        if request_number % self.CONTENT_FILTER_INTERVAL == 0:
            message["content"] = None
            finish_reason = "content_filter"
        choice = {"message": message, "finish_reason": finish_reason}
        self.send_json(HTTPStatus.OK, {"choices": [choice]})

    def send_json(self, status, body, headers=None):
        """Send a response with ``body`` encoded as JSON."""
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        """Suppress the request log."""


def start_mock_server():
    """Start the mock server in a background thread and return its URL."""
    server = HTTPServer(("127.0.0.1", 0), MockChatHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def parse_choice(choice):
    """Return the model's response, or None to abstain.

    The Oracle retries any response that does not name a class.
    """
    message = choice["message"]
    if message.get("refusal") or choice.get("finish_reason") == "content_filter":
        return None  # A retry would be refused as well.
    content = message.get("content") or ""  # The content may be null.
    if content.strip(" \n*.").casefold() == "unsure":
        return None
    return content


def make_labeler(url, model_name, api_key):
    """Return a labeler that sends one request per ticket to ``url``."""
    topics = ", ".join(PHRASES_BY_TOPIC)
    system_prompt = f"Classify the support ticket. Answer with one word: {topics} or unsure."

    def label_tickets(tickets):
        # The labeler is a generator, so the Oracle saves each label before the next request.
        for ticket in tickets:
            messages = [
                {"role": "system", "content": system_prompt},
                {"role": "user", "content": ticket},
            ]
            body = json.dumps({"model": model_name, "messages": messages}).encode()
            request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            request.add_unredirected_header("Authorization", f"Bearer {api_key}")
            # Status 429 raises HTTPError. The Oracle then waits for Retry-After and retries.
            with urllib.request.urlopen(request, timeout=REQUEST_TIMEOUT_SECONDS) as response:
                choice = json.load(response)["choices"][0]
            yield ticket, parse_choice(choice)

    return label_tickets


def main():
    """Train a ticket classifier on labels from the language model."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--url", help="Chat Completions endpoint (default: a local mock server)")
    parser.add_argument("--model", default="mock", help="model name")
    args = parser.parse_args()
    if args.url:
        labeler = make_labeler(args.url, args.model, os.environ.get("LLM_API_KEY", ""))
    else:
        labeler = make_labeler(start_mock_server(), args.model, api_key="none")

    tickets = make_tickets()
    oracle = Oracle(
        labeler,
        tickets,
        classes=list(PHRASES_BY_TOPIC),
        store="tickets.db",
        task=args.model,
        max_labels=100,
        retries=3,
    )
    stored_count = oracle.n_bought
    clf = IWALSigmaClassifier(budget=60, audit=0.4, batch_size=5)
    pipeline = make_pipeline(TfidfVectorizer(), clf).fit(tickets, oracle)

    print(f"{oracle.n_bought - stored_count} calls answered for {len(tickets)} tickets")
    print(f"{stored_count} labels were already in the store")
    print(f"{oracle.n_unreadable} tickets had no valid response after retries")
    print("oracle.ask_again() would retry those tickets and the abstentions")
    print(f"disagreement with the language model: at most {clf.excess_risk_bound_:.0%}")
    new_ticket = "Why was I charged twice?"
    print(f"prediction: {new_ticket!r} -> {pipeline.predict([new_ticket])[0]}")


if __name__ == "__main__":
    main()
