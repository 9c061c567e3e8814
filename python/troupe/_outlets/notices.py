"""Sends a notice through Apprise."""

from .._base.errors import Misuse
from .._protocol.frames import Notify
from .libraries import imported


def send(request: Notify) -> None:
    """No error repeats the URL, which is a secret."""
    apprise = imported("apprise")
    service = apprise.Apprise.instantiate(request["url"])
    if service is None:
        raise Misuse("Apprise does not know this kind of URL", "see its list of services, such as slack:// and json://")
    if not request["title"]:
        return
    # A service that takes markup would act on what a script has printed, such as <!channel>.
    is_marked_up = service.notify_format == apprise.NotifyFormat.MARKDOWN
    body = "```\n" + request["body"].replace("```", "'''") + "\n```" if is_marked_up else request["body"]
    kind = apprise.NotifyType.FAILURE if request["is_bad"] else apprise.NotifyType.SUCCESS
    if not apprise.Apprise(service).notify(body, request["title"], kind, body_format=apprise.NotifyFormat.TEXT):
        raise ConnectionError(f"{service.service_name} has not taken it")
