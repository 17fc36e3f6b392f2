from airvla_ros.cli.common import Json, report


def command(*, json: Json = False) -> None:
    """Download the text encoder with which nano reads words that it never learnt (24 MB)."""
    from airvla_ros.transforms.meanings import ENCODER, encoder_files

    report({"encoder": ENCODER, "files": encoder_files(download=True)}, json)
