"""The keys of rules, mutes and timelines. They share a slot with the outbox, so that all can change in one script."""

import hashlib

INDEX = "rw:{alerts}:index"  # hash: a model's uid -> a token that changes with its rules and its mute


def records_key(uid: str) -> str:
    return f"rw:{{alerts}}:model:{uid}"


def history_key(uid: str, name: str) -> str:
    return f"{records_key(uid)}:history:{hashlib.sha256(name.encode()).hexdigest()[:24]}"


def mute_key(uid: str) -> str:
    return f"{records_key(uid)}:mute"


# Notes and findings are separate lists, so that a flapping rule cannot push a note out.
def notes_key(uid: str) -> str:
    return f"{records_key(uid)}:notes"


def findings_key(uid: str) -> str:
    return f"{records_key(uid)}:findings"
