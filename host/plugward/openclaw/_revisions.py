"""Changes that an export makes for OpenClaw's sake, and that an import takes back."""

from plugward.openclaw import _json
from plugward.openclaw._json import OURS, Object, as_list, as_object


def add_ours(holder: Object, **facts: object) -> None:
    holder[OURS] = {**as_object(holder.get(OURS)), **facts}


def revised(holder: Object, **fields: object) -> Object:
    """A copy with these fields, which remembers what each was and what it became."""
    was = {
        name: [_json.digest(value), *([holder[name]] if name in holder else [])]
        for name, value in fields.items()
        if name not in holder or holder[name] != value
    }
    if not was:
        return holder
    copy = {**holder, **fields}
    add_ours(copy, was={**was, **as_object(as_object(holder.get(OURS)).get("was"))})
    return copy


def unrevised(holder: Object) -> Object:
    """As it was before. A field that OpenClaw has changed since stays as it is."""
    ours = dict(as_object(holder.get(OURS)))
    if not (was := as_object(ours.pop("was", None))):
        return holder
    copy = {name: value for name, value in holder.items() if name != OURS}
    for name, revision in was.items():
        if name in copy and as_list(revision)[:1] == [_json.digest(copy[name])]:
            if revision[1:]:
                copy[name] = revision[1]
            else:
                del copy[name]
    return {**copy, OURS: ours} if ours else copy
