"""Label a file of texts with at most 2% errors, then train a classifier on the result.

Generate support tickets and label them with a simulated labeler:

    python examples/label_texts.py

Label your own texts, one per line, in the terminal:

    python examples/label_texts.py texts.txt --classes good bad
"""

import argparse
import json
import random
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skactive import ConsoleLabeler, Oracle, label_pool

MAX_ERROR = 0.02  # Fraction of the output labels that may be wrong.
TICKET_COUNT = 2000
KEYWORDS_BY_TOPIC = {
    "billing": ["invoice", "refund", "card payment", "subscription fee", "receipt"],
    "delivery": ["parcel", "courier", "tracking link", "box", "shipment"],
    "account": ["password", "login code", "profile", "username", "sign-in page"],
}
COMPLAINTS = [
    "is a mess",
    "went wrong again",
    "has been a problem since Monday",
    "makes no sense",
    "needs a look",
]
OPENINGS = ["Hello, the", "Sorry, but the", "Urgent: the", "I think the", "Once more the"]


def write_tickets(path):
    """Write synthetic support tickets to ``path``, one per line."""
    rng = random.Random(0)
    keywords = [keyword for group in KEYWORDS_BY_TOPIC.values() for keyword in group]
    tickets = [
        f"{rng.choice(OPENINGS)} {rng.choice(keywords)} {rng.choice(COMPLAINTS)} (#{index})"
        for index in range(TICKET_COUNT)
    ]
    path.write_text("\n".join(tickets), encoding="utf-8")


def find_topic(ticket):
    """Return the first topic with a keyword in ``ticket``, or None to abstain."""
    for topic, keywords in KEYWORDS_BY_TOPIC.items():
        if any(keyword in ticket for keyword in keywords):
            return topic
    return None


def label_tickets(tickets):
    """Label tickets by keyword, simulating a person."""
    return [find_topic(ticket) for ticket in tickets]


def write_labels(path, texts, result):
    """Write each text with its label, source and confidence to ``path`` as JSON Lines."""
    rows = zip(texts, result.labels, result.source, result.confidence, strict=True)
    with open(path, "w", encoding="utf-8") as file:
        for text, label, source, confidence in rows:
            record = {"text": text, "label": label, "source": source, "confidence": confidence}
            print(json.dumps(record), file=file)


def parse_arguments():
    """Return the parsed command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="file with one text per line")
    parser.add_argument("--classes", nargs="+", help="class names")
    args = parser.parse_args()
    if bool(args.file) != bool(args.classes):
        parser.error("file and --classes must be given together")
    return args


def main():
    """Label the texts, save the labels and train a classifier on them."""
    args = parse_arguments()
    if args.file:
        input_path = args.file
        classes = args.classes
        labeler = ConsoleLabeler(classes)
    else:
        input_path = Path("tickets.txt")
        classes = list(KEYWORDS_BY_TOPIC)
        labeler = label_tickets
        if not input_path.exists():
            write_tickets(input_path)
    lines = input_path.read_text(encoding="utf-8-sig").split("\n")
    texts = [line for line in lines if line.strip()]

    # The store saves every label, so an interrupted run resumes without repeating queries.
    oracle = Oracle(labeler, texts, classes=classes, store=input_path.with_suffix(".labels.db"))
    result = label_pool(texts, oracle, error=MAX_ERROR)
    print(f"queried {result.n_queries} labels for {len(texts)} texts")
    print(f"at most {MAX_ERROR:.0%} wrong: {result.certified}")

    output_path = input_path.with_suffix(".labeled.jsonl")
    write_labels(output_path, texts, result)
    print(f"wrote {output_path}")

    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, result.labels)
    new_text = "Where is my parcel?"
    print(f"prediction: {new_text!r} -> {model.predict([new_text])[0]}")


if __name__ == "__main__":
    main()
