"""Turns the lines of `streamrec batch` into mails, one .eml file for each subscriber.

python render.py subscribers.csv slates.jsonl outbox/
"""

import csv
import json
import sys
from email.headerregistry import Address
from email.message import EmailMessage
from html import escape
from pathlib import Path
from typing import Any

SENDER = Address("The Morning Post", "morning", "news.example")


def card(item: dict[str, Any]) -> str:
    """Headlines are text, and never markup."""
    link, title, summary = (escape(item[name] or "") for name in ("link", "title", "summary"))
    return f'<h2 dir="auto"><a href="{link}">{title}</a></h2><p dir="auto">{summary}</p>'


def mail(address: str, items: list[dict[str, Any]]) -> EmailMessage:
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = SENDER, address, items[0]["title"]
    message.set_content("\n\n".join(f"{item['title']}\n{item['link']}" for item in items))
    page = f"<h1>{escape(SENDER.display_name)}</h1>{''.join(map(card, items))}"
    message.add_alternative(page, subtype="html")
    return message


def main(subscribers: Path, slates: Path, outbox: Path) -> None:
    with subscribers.open(encoding="utf-8-sig", newline="") as file:
        addresses = {row["user_id"].strip(): row["email"] for row in [*csv.DictReader(file)][::-1]}
    outbox.mkdir(exist_ok=True)
    with slates.open(encoding="utf-8") as lines:
        for number, slate in enumerate(map(json.loads, lines), 1):
            # A story with no `url` has no link, and a mail with no story is not sent.
            if items := [item for item in slate["items"] if item["link"]]:
                message = mail(addresses[slate["listed_as"]], items)  # that of their first row
                (outbox / f"{number}.eml").write_bytes(bytes(message))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
