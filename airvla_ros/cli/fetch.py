from airvla_ros.cli.common import Json, report


def command(*, into: str | None = None, json: Json = False) -> None:
    """Download the pretrained image and text encoders that nano stands on (70 MB).

    Args:
        into: A bundle's folder, or a shipped model's name. It gets copies, and so flies with no network.
    """
    from airvla_ros.spec.bundle import Bundle
    from airvla_ros.spec.pretrained import copy_into, download

    report({"files": download() if into is None else copy_into(Bundle.open(into).folder)}, json)
