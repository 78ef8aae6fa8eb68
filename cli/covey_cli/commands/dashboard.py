"""`covey dashboard`."""

from covey_cli.options import Json
from covey_cli.output import print_json


def dashboard(json: Json = False) -> None:
    """Print a link that signs one browser in to the dashboard, within 15 minutes."""
    from covey import Client

    with Client() as client:  # Not a server for this one command, which would be gone before the link is opened.
        link = client.sign_in_link()
    return print_json(link) if json else print(link.url)
