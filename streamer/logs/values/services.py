"""A service's name from the path of its log, or from the name of its pod."""

import os
import re

from streamer.names import without_codec_suffix

_IN_CONTAINERS = re.compile(r"[^_]+_[^_]+_(.+)-[0-9a-f]{64}")  # the kubelet's POD_NAMESPACE_CONTAINER-ID
_ROTATION = re.compile(r"(?:[._-](?:\d{4}-?\d\d-?\d\d[\d._:T-]*|old|bak)|\.\d[\d.-]*|~)$")
_EXTENSION = re.compile(r"(?:-json)?\.(?:log|jsonl?|ndjson|logfmt|txt|out|err|csv|tsv|clef)$", re.IGNORECASE)
# The two random suffixes that Kubernetes gives a Deployment's pods, as in pay-7c8b56d9f-q7x2x. They have no vowels.
_POD = re.compile(r"-[b-df-hj-np-tv-z2-9]{6,10}-[b-df-hj-np-tv-z2-9]{5}$")
_REPLICA = re.compile(r"[-_.]\d{1,3}$")
_GENERIC_NAME = re.compile(r"\d*|access|error|std(?:out|err)|out(?:put)?|current|log")


def service_of(path: str) -> str:
    """Names a service after its log's path. Rotated files get the same name, as do the pods of one Deployment."""
    folder, name = os.path.split(without_codec_suffix(path))
    # The mark of rotation may come after the extension or before it, as in app.log.1 and app.1.log.
    name = _ROTATION.sub("", _EXTENSION.sub("", _ROTATION.sub("", name)))
    if container := _IN_CONTAINERS.fullmatch(name):
        return container[1]
    if re.fullmatch(r"[0-9a-f]{64}", name):
        return name[:12]  # The name is a Docker container's id, and this is its usual short form.
    if _GENERIC_NAME.fullmatch(name):
        name = os.path.basename(os.path.abspath(folder)) or name
    return _POD.sub("", name) or "unknown_service"


def service_of_pod(name: str) -> str:
    """Names a service after a pod, a container or a systemd unit.

    So pay-7c8b56d9f-q7x2x, /pay-1 and pay.service all give "pay".
    """
    return _REPLICA.sub("", _POD.sub("", name.removesuffix(".service").removeprefix("/"))) or name
